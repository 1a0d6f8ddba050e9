"""Builds the programs that the probe tests look into, and asks binutils about them."""
import os
import re
import shutil
import subprocess

from support import ROOT

SOURCES = ROOT / "test/programs"
APP = [SOURCES / "a.c", SOURCES / "b.c"]


def tool(*argv, **options):
    return subprocess.run(argv, check=True, capture_output=True, text=True, **options).stdout


def build(path, *flags, sources=APP, compiler="gcc"):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        tool(compiler, "-O2", "-g", "-o", path, *sources, *flags, cwd=path.parent)
    return path


def build_marked(folder, compiler="gcc", *flags, include=ROOT / "include"):
    """marked.c as a program and its library, which may be moved together. Returns both."""
    flags = [f"-I{include}", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror", *flags]
    sources = ["-x", "c++" if "++" in compiler else "c", SOURCES / "marked.c", "-x", "none"]
    own = {"libmarked.so": ["-DLIBRARY", "-shared", "-fPIC"]}
    own["marked"] = ["-L.", "-lmarked", "-Wl,-rpath,$ORIGIN"]
    return [
        build(folder / name, *flags, *more, sources=sources, compiler=compiler)
        for name, more in own.items()
    ][::-1]


def build_installed_example(prefix, folder):
    """With the manual's command, from what `meson install` has put under the prefix."""
    shutil.copy(prefix / "share/doc/traceferry/examples/pipeline.c", folder)
    (command,) = re.findall(r"^cc .*", (ROOT / "docs/header.md").read_text(), re.M)
    command = command.replace("pkg-config", f"pkg-config --define-variable=prefix={prefix}")
    env = os.environ | {"PKG_CONFIG_PATH": str(prefix / "share/pkgconfig")}
    tool("sh", "-c", command, cwd=folder, env=env)
    return folder / "pipeline"


def install(system, *programs, folder="/tmp"):
    """Copies programs to a guest's folder, and the libraries that they need and it lacks beside."""
    staged = system.guest.share / "installed"
    staged.mkdir()
    for program in programs:
        shutil.copy(program, staged)
        listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+/libstdc\S+|/\S+/libgcc\S+|/\S+/libm\.\S+) ", listing):
            shutil.copy(library, staged)
    system.run(f"mkdir -p {folder}; cp /share/installed/* {folder}")
    shutil.rmtree(staged)


def addresses(path, name):
    listing = tool("nm", "-C", path) + tool("nm", "-DC", path)
    return sorted({int(found, 16) for found in re.findall(rf"^(\w+) \w {name}$", listing, re.M)})


def file_offset(path, address):
    for offset, start, size in re.findall(
        r"LOAD +(\w+) (\w+) \w+ (\w+)", tool("readelf", "-lW", path)
    ):
        if 0 <= address - int(start, 16) < int(size, 16):
            return address - int(start, 16) + int(offset, 16)


def offsets(path, name):
    return [file_offset(path, address) for address in addresses(path, name)]


def build_id(path):
    return re.findall(r"Build ID: (\w+)", tool("readelf", "-n", path))[0]


def line_of(text):
    lines = (SOURCES / "a.c").read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if text in line)
