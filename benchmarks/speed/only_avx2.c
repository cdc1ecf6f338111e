/* Preloaded into a process, this hides AVX-512, AMX and AVX-VNNI from every library in it.
 *
 * PyTorch can be held to AVX2 by variables, but XLA's matrix library, YNNPACK, ignores XLA's flag.
 * All of them ask the processor with the CPUID instruction. Linux can make that raise a signal in
 * one process, and the handler then gives the true answer with some bits taken out.
 * A program with its own handler for that signal would crash: Ollama, and torch.compile's g++.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

/* The bits of CPUID's leaf 7 that stand for those instructions, by register. */
#define HIDDEN_EBX 0xDC230000u
#define HIDDEN_ECX 0x00005842u
#define HIDDEN_EDX 0x03C0010Cu

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned char *instruction = (unsigned char *)registers[REG_RIP];
    if (info->si_code != SI_KERNEL || instruction[0] != 0x0F || instruction[1] != 0xA2) {
        signal(number, SIG_DFL); /* a real fault, which now happens again */
        return;
    }
    unsigned leaf = registers[REG_RAX];
    unsigned part = registers[REG_RCX];
    unsigned eax, ebx, ecx, edx;
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, part, eax, ebx, ecx, edx);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && part == 0) {
        ebx &= ~HIDDEN_EBX;
        ecx &= ~HIDDEN_ECX;
        edx &= ~HIDDEN_EDX;
    } else if (leaf == 7) { /* only later extensions */
        eax = ebx = ecx = edx = 0;
    }
    registers[REG_RAX] = eax;
    registers[REG_RBX] = ebx;
    registers[REG_RCX] = ecx;
    registers[REG_RDX] = edx;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    if (syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0) != 0) {
        perror("This processor cannot be held to AVX2");
        _exit(1);
    }
}
