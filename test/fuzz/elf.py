"""The test programs, linked small, and for other machines those that need no C library."""
from fuzz.support.seeds import PROGRAMS, program

MAX_SIZE = 16384
SMALL = ["-O1", "-fPIC", "-shared", "-nostdlib", "-fno-asynchronous-unwind-tables", "-fuse-ld=lld"]
SMALL += ["-Wl,--build-id,-z,max-page-size=16,-z,norelro"]
# A marker as <sys/sdt.h> lays it out, in each assembler's syntax.
MARKER = r"""
__asm__(".pushsection .note.stapsdt,\"\",\"note\"\n.balign 4\n.4byte 8, 2f - 1f, 3\n"
        ".asciz \"stapsdt\"\n1: .dc.a 0x200, 0, 0\n.asciz \"app\", \"point\", \"%s\"\n"
        "2: .balign 4\n.popsection");
"""
# Go's table of functions, with one that has a frame of 8 bytes.
GO_TABLE = r"""
__asm__(".pushsection .go.buildinfo,\"a\"\n.byte 0\n.popsection\n.pushsection .gopclntab,\"a\"\n"
        "0: .4byte 0xfffffff1, 0x08010000\n.8byte 1, 0, 0x100, 1f - 0b, 0, 0, 2f - 0b, 3f - 0b\n"
        "1: .asciz \"main.f\"\n2: .byte 0, 2, 1, 16, 64, 0\n"
        "3: .4byte 0, 12, 0x4000, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0\n.popsection");
"""
MACHINES = {
    "x86_64-linux-gnu": "8@4+old_body+8(%rip) 1@%r9b 8f@-8(%rbp)",
    "i386-linux-gnu": "-4@%eax 1@%cl 4@8(%esp) 4@$-3",
    "aarch64-linux-gnu": "-4@w0 8@[sp, 12] 8@[x1] 4@7",
    "thumbv7-linux-gnueabihf": "-4@r0 4@[fp, #-8] 4@#5",
    "powerpc64-linux-gnu": "8@3 -4@16(31)",
}


def seeds():
    with open("versions", "w") as script:
        script.write("V1 { global: vfn; ifn; local: *; }; V2 { global: vfn; } V1;")
    yield program("a.so", "gcc", *SMALL, PROGRAMS / "a.c").read_bytes()
    yield program("classes.so", "g++", *SMALL, PROGRAMS / "classes.cc").read_bytes()
    versioned = [*SMALL, "-Wl,--version-script=versions", PROGRAMS / "versions.c"]
    for machine, arguments in MACHINES.items():
        with open("marker.h", "w") as header:
            header.write(MARKER % arguments)
        command = ["clang", f"--target={machine}", "-include", "marker.h", *versioned]
        yield program(f"{machine}.so", *command).read_bytes()
    with open("go.h", "w") as header:
        header.write(GO_TABLE)
    with_tables = [*SMALL, "-fasynchronous-unwind-tables", "-include", "go.h", PROGRAMS / "a.c"]
    yield program("indexed.so", "gcc", *with_tables).read_bytes()
    yield program("unindexed.so", "gcc", *with_tables, "-Wl,--no-eh-frame-hdr").read_bytes()
    yield b"10 20 first\n0x18 4 second with blanks\n"
    yield bytes.fromhex("f30f1efa 4889e5 48b80102030405060708 c5f877 0f1f440000 f6c301 c3")
