"""What every other package needs: errors, units, settings, plug-ins, random streams, files."""
