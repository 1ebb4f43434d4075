"""Builds and steers the stand-in GPU driver."""

import importlib.metadata
import os
import subprocess
from pathlib import Path

NOT_SUPPORTED, NO_PERMISSION, DRIVER_NOT_LOADED, LOST, VERSION_MISMATCH, UNKNOWN, HANG = 3, 4, 9, 15, 18, 999, -1


def build(folder, driver=580):
    header = next(each for each in importlib.metadata.files("nvidia-nvml-dev-cu12") if each.name == "nvml.h").locate()
    source = Path(__file__).with_name("nvml_stand_in.c")
    command = ["cc", "-shared", "-fPIC", "-O1", "-Wall", "-Werror", f"-DDRIVER={driver}", f"-I{header.parent}", source]
    subprocess.run([*command, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


class Driver:
    def __init__(self, library_folder, folder):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.environment = {"LD_LIBRARY_PATH": str(library_folder), "NVML_STAND_IN": str(folder)}

    def set(self, name, **values):
        """`name` is "driver", "gpuN", "own.PID" or "xidN". Replaces all of its values."""
        draft = self.folder / "draft"
        draft.write_text("".join(f"{key} {value}\n" for key, value in values.items()))
        os.replace(draft, self.folder / name)

    def add_process(self, index, pid):
        (self.folder / f"gpu{index}.{pid}").touch()
