from mflctl.cli import main

main()
