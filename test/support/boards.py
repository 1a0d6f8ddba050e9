"""Builds of the device profile."""
import pathlib
import shutil

from support import ROOT
from support.compiled import tool
from support.product import missing

COMPILERS = {
    "arm64": "aarch64-linux-gnu",
    "armhf": "arm-linux-gnueabihf",
    "s390x": "s390x-linux-gnu",
}


def build_device(*arguments):
    """Takes the arguments of tools/build-device, and returns the program."""
    for architecture in COMPILERS.keys() & arguments:
        if not shutil.which(f"{COMPILERS[architecture]}-gcc"):
            missing(f"no compiler; run tools/install-packages {architecture}")
    return pathlib.Path(tool(ROOT / "tools/build-device", *arguments).strip())
