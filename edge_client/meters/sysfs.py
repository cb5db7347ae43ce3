"""Meters that the Linux kernel shows as files: RAPL, the INA chips and a Jetson's rails."""

import math
from dataclasses import dataclass
from pathlib import Path

from edge_client.meters.seam import Meter, NoSuchMeterError, on_this_host
from edge_client.meters.settings import MeterSettings
from mfl_base.errors import InputError

_DRIVER_DEFAULT_SHUNT_UOHM = 10_000
_JETSON_TOTALS = (
    ("VDD_IN",),  # Orin Nano and NX, Xavier NX, TX2
    ("POM_5V_IN",),  # Nano
    ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"),  # AGX Orin; the last feeds its fourth rail
    ("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"),  # AGX Xavier
)


def read_int(path: Path) -> int:
    return int(path.read_bytes())


def read_label(path: Path) -> str:
    """Return a file's one line, or nothing if there is no such file."""
    return path.read_text(errors="replace").strip() if path.is_file() else ""


def hwmon_chips(sysfs: str, name: str) -> list[Path]:
    folders = sorted(Path(sysfs).glob("class/hwmon/hwmon*"))
    return [folder for folder in folders if read_label(folder / "name") == name]


class Rapl(Meter):
    """The sum of the processor packages. Subzones, psys and the MMIO copy would count twice."""

    covers = "processor"
    resolution_s = 0.01

    def __init__(self, settings: MeterSettings) -> None:
        super().__init__(settings)
        self._powercap = Path(settings.sysfs, "class/powercap")
        zones = [
            zone
            for zone in sorted(self._powercap.glob("intel-rapl:*"))
            if read_label(zone / "name").startswith("package-")
        ]
        if not zones:
            raise NoSuchMeterError(
                f"{self._powercap} has no RAPL package. It takes an Intel or AMD processor, outside"
                " a virtual machine, and the kernel module intel_rapl_msr."
            )
        self._range_uj = {z / "energy_uj": read_int(z / "max_energy_range_uj") for z in zones}
        self._last_uj = {counter: read_int(counter) for counter in self._range_uj}
        self._total_uj = 0

    def joules(self) -> float:
        for counter, range_uj in self._range_uj.items():
            now_uj = read_int(counter)
            step_uj = now_uj - self._last_uj[counter]
            self._total_uj += step_uj if step_uj >= 0 else step_uj + range_uj
            self._last_uj[counter] = now_uj
        return self._total_uj * 1e-6

    def identity(self) -> str:
        return on_this_host(str(self._powercap.resolve()))


@dataclass(frozen=True)
class _Rail:
    """Its power is the product of its files' numbers and the scale."""

    files: tuple[Path, ...]
    scale: float

    def watts(self) -> float:
        # The sign tells only which way round the shunt is wired.
        return abs(math.prod(map(read_int, self.files))) * self.scale


class _Rails(Meter):
    def __init__(self, settings: MeterSettings) -> None:
        super().__init__(settings)
        self._rails = self._find()
        intervals = [rail.files[0].with_name("update_interval") for rail in self._rails]
        slowest_ms = max((read_int(path) for path in intervals if path.exists()), default=0)
        self.resolution_s = max(0.05, 2e-3 * slowest_ms)

    def _find(self) -> list[_Rail]:
        raise NotImplementedError

    def watts(self) -> float:
        return sum(rail.watts() for rail in self._rails)

    def identity(self) -> str:
        return on_this_host(str([rail.files[0].resolve() for rail in self._rails]))

    def _chip(self, name: str) -> Path:
        chips = hwmon_chips(self.settings.sysfs, name)
        if not chips:
            raise NoSuchMeterError(
                f"{Path(self.settings.sysfs, 'class/hwmon')} has no {name}. Bind its driver, as in:"
                f" echo {name} 0x40 | sudo tee /sys/bus/i2c/devices/i2c-1/new_device"
            )
        by_address = {
            (chip / "device").resolve().name if (chip / "device").exists() else chip.name: chip
            for chip in chips
        }
        if self.settings.device is None and len(chips) == 1:
            return chips[0]
        if self.settings.device not in by_address:
            raise InputError(f"Set the {name} meter's device to one of: {', '.join(by_address)}.")
        return by_address[self.settings.device]

    def _shunt_correction(self, shunt_file: Path) -> float:
        """Rescale from the shunt that the driver believes in, whose file only root may write."""
        believed_uohm = read_int(shunt_file)
        if self.settings.shunt_ohms is not None:
            return believed_uohm * 1e-6 / self.settings.shunt_ohms
        if believed_uohm == _DRIVER_DEFAULT_SHUNT_UOHM:
            raise InputError(
                f"{shunt_file} holds the driver's default of 0.01 ohm, under which most boards read"
                " ten times too high. Set the meter's shunt_ohms: 0.1 for a resistor marked R100,"
                " 0.01 for R010."
            )
        return 1.0


class Ina219(_Rails):
    chip_name = "ina219"

    def _find(self) -> list[_Rail]:
        chip = self._chip(self.chip_name)
        correction = self._shunt_correction(chip / "shunt_resistor")
        return [_Rail((chip / "power1_input",), 1e-6 * correction)]


class Ina226(Ina219):
    chip_name = "ina226"


def _ina3221_rail(chip: Path, channel: int, correction: float = 1.0) -> _Rail:
    return _Rail((chip / f"in{channel}_input", chip / f"curr{channel}_input"), 1e-6 * correction)


class Ina3221(_Rails):
    """One input of three, since the others may measure other boards or parts of this one."""

    def _find(self) -> list[_Rail]:
        chip, channel = self._chip("ina3221"), self.settings.channel
        wired = [
            number
            for number in (1, 2, 3)
            if (chip / f"curr{number}_input").exists()
            and read_label(chip / f"in{number}_enable") != "0"
        ]
        if channel is None:
            drawing = [number for number in wired if _ina3221_rail(chip, number).watts()]
            channel = drawing[0] if len(drawing) == 1 else None
        if channel is None or channel not in wired:
            raise InputError(
                "Set the ina3221 meter's channel to the input that feeds this device, one of: "
                f"{', '.join(map(str, wired))}."
            )
        correction = self._shunt_correction(chip / f"shunt{channel}_resistor")
        return [_ina3221_rail(chip, channel, correction)]


class Jetson(_Rails):
    """The module's input rail, or else the rails that add up to it."""

    def _find(self) -> list[_Rail]:
        rails = {
            read_label(chip / f"in{channel}_label"): _ina3221_rail(chip, channel)
            for chip in hwmon_chips(self.settings.sysfs, "ina3221")
            for channel in (1, 2, 3)
        }
        for folder in ("devices", "drivers/ina3221x"):  # JetPack 4
            pattern = f"bus/i2c/{folder}/*/iio[:_]device*/rail_name_[0-2]"
            for label in Path(self.settings.sysfs).glob(pattern):
                milliwatts = label.with_name(f"in_power{label.name[-1]}_input")
                rails[read_label(label)] = _Rail((milliwatts,), 1e-3)
        for names in _JETSON_TOTALS:
            if all(name in rails for name in names):
                return [rails[name] for name in names]
        raise NoSuchMeterError(
            f"{self.settings.sysfs} has no input rail of a Jetson, such as VDD_IN or POM_5V_IN. "
            "The 2 GB Nano has no power monitor; use a plug."
        )
