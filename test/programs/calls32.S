// A 32-bit x86 program that calls getpid, getppid and exit.
	.globl _start
_start:
	.irp number, 20, 64, 1
	movl $\number, %eax
	movl $0, %ebx
	int $0x80
	.endr
