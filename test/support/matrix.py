"""The toolchain matrix: one program for each language, built in every way that we probe."""
import dataclasses
import itertools
import lzma
import os
import pathlib
import shutil

import pytest

from support.compiled import SOURCES, tool
from support.peers import fetch

# The function as its programmers call it, the arguments to read, and the name of its slices.
PROBES = {
    "c": ("weigh", "grams copies tag=tag:string kind item->shelf item->owner:string sold", "weigh"),
    "cc": ("Scale::weigh", "grams tag note kind this->id", "shop::Scale::weigh"),
    "rs": ("Scale::weigh", "grams tag owner kind self.id", "shop::depot::Scale::weigh"),
    "go": ("main.(*Scale).Weigh", "grams tag s.id", "main.(*Scale).Weigh"),
}


@dataclasses.dataclass(frozen=True)
class Build:
    language: str
    compiler: str
    flags: str
    after: str = ""  # the name of a function below, which changes the built file

    def __str__(self):
        return " ".join(filter(None, [self.compiler, self.flags, self.after]))

    @property
    def source(self):
        return SOURCES / "matrix" / f"shop.{self.language}"

    @property
    def line(self):
        lines = self.source.read_text().splitlines()
        return 1 + next(number for number, line in enumerate(lines) if "// LINE" in line)

    def make(self, folder):
        """Returns the path of the program."""
        name = "".join(letter if letter.isalnum() else "_" for letter in str(self))
        path = folder / name / "shop"
        if path.exists():
            return path
        path.parent.mkdir()
        flags = self.flags.split()
        output = ["-o", path, self.source]
        if self.language == "go":
            go(folder, "build", *(flag.replace(",", " ") for flag in flags), *output)
            return path
        flags += ["-g", *{"cc": ["-std=c++17"], "rs": ["--edition=2021"]}.get(self.language, [])]
        flags += libcxx_flags() if "-stdlib=libc++" in flags else []
        tool(compiler_path(self.compiler), *flags, *output, cwd=path.parent)
        if self.after:
            globals()[self.after](path)
        return path


def compiler_path(name):
    """The system's, or that under $TOOLCHAINS/bin, such as newer ones from conda-forge."""
    return shutil.which(name, path=f"{os.environ.get('TOOLCHAINS', '/usr')}/bin:/usr/bin") or name


def libcxx_flags():
    """Its packages cannot be installed beside those of libunwind, so they are only unpacked."""
    architecture = tool("dpkg", "--print-architecture").strip()
    packages = "libc++-14-dev", "libc++abi-14-dev", "libunwind-14-dev"
    llvm = fetch("packages", "bookworm", architecture, *packages) / "root/usr/lib/llvm-14"
    return ["-nostdinc++", f"-isystem{llvm}/include/c++/v1", f"-L{llvm}/lib"]


def go(folder, *arguments):
    """Runs Go's tool with its cache in that folder."""
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GOTOOLCHAIN": "local"}
    tool(compiler_path("go"), *arguments, cwd=folder, env=env)


def debug_link(path):
    tool("objcopy", "--only-keep-debug", path, f"{path}.debug")
    tool("objcopy", "--strip-all", f"--add-gnu-debuglink={path}.debug", path)


def dwz(path):
    shutil.copy(path, f"{path}.twin")
    tool("dwz", "-m", f"{path}.common", path, f"{path}.twin")


def dwz_and_debug_link(path):
    dwz(path)
    debug_link(path)


def mini_debug_info(path):
    """As Android and Fedora do it."""
    inner = pathlib.Path(f"{path}.mini")
    tool("objcopy", "--only-keep-debug", path, inner)
    tool("objcopy", "--strip-debug", inner)
    inner.write_bytes(lzma.compress(inner.read_bytes()))
    tool("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={inner}", path)


def _all_builds():
    for language, compilers in (("c", ("gcc", "clang")), ("cc", ("g++", "clang++"))):
        for compiler, dwarf, level, linker, pie in itertools.product(
            compilers,
            ("-gdwarf-4", "-gdwarf-5"),
            ("-O0", "-O2", "-O2 -flto"),
            ("bfd", "lld"),
            ("-pie", "-no-pie"),
        ):
            # Each compiler's link-time optimisation needs its own project's linker.
            if "lto" not in level or (linker == "lld") == ("clang" in compiler):
                yield Build(language, compiler, f"{dwarf} {level} -fuse-ld={linker} {pie}")
        for compiler, dwarf in itertools.product(compilers, ("-gdwarf-4", "-gdwarf-5")):
            for flags in ("-gsplit-dwarf", "-gz", "-fdebug-types-section", "-gdwarf64"):
                yield Build(language, compiler, f"{dwarf} -O2 {flags}")
            yield Build(language, compiler, f"{dwarf} -O0 -gsplit-dwarf")
            yield Build(language, compiler, f"{dwarf} -O2", "debug_link")
        for after in ("dwz", "dwz_and_debug_link"):
            yield Build(language, compilers[0], "-O2", after)
        for flags in (
            "-O2 -static",
            "-O2 -fcf-protection -fno-plt",
            "-Os",
            "-O0 -fomit-frame-pointer",
        ):
            yield from (Build(language, compiler, flags) for compiler in compilers)
        yield Build(language, compilers[1], "-O2 -flto=thin -fuse-ld=lld")
    for level in ("-O0", "-O2"):
        yield Build("cc", "clang++", f"{level} -stdlib=libc++ -static")
    for level, mangling in itertools.product(
        ("-Copt-level=0", "-O", "-O -Clto"), ("", " -Csymbol-mangling-version=v0")
    ):
        yield Build("rs", "rustc", level + mangling)
    for flags in ("", "-gcflags=all=-N,-l", "-buildmode=pie", "-ldflags=-compressdwarf=false"):
        yield Build("go", "go", flags)


REPRESENTATIVE = [
    Build("c", "gcc", "-gdwarf-5 -O2 -flto -fuse-ld=bfd -pie"),
    Build("c", "gcc", "-gdwarf-4 -O0 -gsplit-dwarf"),
    Build("c", "clang", "-gdwarf-5 -O2 -gsplit-dwarf"),
    Build("c", "clang", "-gdwarf-5 -O0 -fuse-ld=lld -no-pie"),
    Build("cc", "g++", "-O2", "dwz_and_debug_link"),
    Build("cc", "g++", "-O2 -fcf-protection -fno-plt"),
    Build("cc", "clang++", "-gdwarf-5 -O2 -flto -fuse-ld=lld -pie"),
    Build("cc", "clang++", "-O0 -stdlib=libc++ -static"),
    Build("rs", "rustc", "-O"),
    Build("rs", "rustc", "-Copt-level=0 -Csymbol-mangling-version=v0"),
    Build("go", "go", ""),
]
OTHERS = [build for build in _all_builds() if build not in REPRESENTATIVE]
assert len(OTHERS) + len(REPRESENTATIVE) == len(list(_all_builds()))

# For a test that takes one build, or a list of them.
EACH = [pytest.param(build, id=str(build)) for build in REPRESENTATIVE] + [
    pytest.param(build, id=str(build), marks=pytest.mark.long) for build in OTHERS
]
GROUPS = [pytest.param(REPRESENTATIVE, id="representative")] + [
    pytest.param(OTHERS[at:][:20], id=f"from {at}", marks=pytest.mark.long)
    for at in range(0, len(OTHERS), 20)
]
