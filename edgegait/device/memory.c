/* What a compiler may call by itself. These work a word at a time, like those of the board's C library. */
#include <stddef.h>
#include <stdint.h>

typedef uint32_t __attribute__((aligned(1), may_alias)) word;
#define ALIAS(name) __attribute__((alias(#name)))

void *memcpy(void *to, const void *from, size_t n) {
    uint8_t *t = to;
    const uint8_t *f = from;
    for (; n >= 16; n -= 16, t += 16, f += 16) {
        const word *in = (const word *)f, a = in[0], b = in[1], c = in[2], d = in[3];
        word *out = (word *)t;
        out[0] = a, out[1] = b, out[2] = c, out[3] = d;
    }
    for (; n >= 4; n -= 4, t += 4, f += 4) *(word *)t = *(const word *)f;
    while (n--) *t++ = *f++;
    return to;
}

void *memmove(void *to, const void *from, size_t n) {
    uint8_t *t = to;
    const uint8_t *f = from;
    if (t <= f) return memcpy(to, from, n); /* It copies upwards. */
    while (n--) t[n] = f[n];
    return to;
}

void *memset(void *to, int value, size_t n) {
    uint8_t *t = to;
    const uint32_t four = (uint8_t)value * 0x01010101u;
    for (; n >= 16; n -= 16, t += 16) {
        word *out = (word *)t;
        out[0] = out[1] = out[2] = out[3] = four;
    }
    for (; n >= 4; n -= 4, t += 4) *(word *)t = four;
    while (n--) *t++ = (uint8_t)value;
    return to;
}

void __aeabi_memset(void *to, size_t n, int value) { memset(to, value, n); }
void __aeabi_memclr(void *to, size_t n) { memset(to, 0, n); }

void *__aeabi_memcpy(void *, const void *, size_t) ALIAS(memcpy);
void *__aeabi_memcpy4(void *, const void *, size_t) ALIAS(memcpy);
void *__aeabi_memcpy8(void *, const void *, size_t) ALIAS(memcpy);
void *__aeabi_memmove(void *, const void *, size_t) ALIAS(memmove);
void *__aeabi_memmove4(void *, const void *, size_t) ALIAS(memmove);
void *__aeabi_memmove8(void *, const void *, size_t) ALIAS(memmove);
void __aeabi_memset4(void *, size_t, int) ALIAS(__aeabi_memset);
void __aeabi_memset8(void *, size_t, int) ALIAS(__aeabi_memset);
void __aeabi_memclr4(void *, size_t) ALIAS(__aeabi_memclr);
void __aeabi_memclr8(void *, size_t) ALIAS(__aeabi_memclr);
