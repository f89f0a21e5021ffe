// A board with a simulated clock, one extra thread, a serial port, and an IMU that plays what the test gives it.
#include <Arduino.h>
#include <imu.h>
#include <mbed.h>

// Filled in by the test. Times are in microseconds.
struct Script {
    int part;
    const float (*readings)[6];
    const uint32_t *reading_times;
    uint32_t reading_count, end_time;
    uint32_t line_time; // What each printed line holds the main thread for. It stands for the prediction.
    const char *typed;
    uint32_t typing_time;
    char *printed;
} script;

USBSerial Serial;
DWT_Type dwt;
CoreDebug_Type core_debug;

static const uint32_t CLOCK_AT_START = 0xFFE00000, I2C_BYTE_TIME = 100; // So that micros() wraps after 2 s.
static uint32_t now, wake_time, stack[1024], *main_stack, *thread_stack, *thread_limit;
static bool in_thread;
static mbed::Callback<void()> thread_task;
static int newest = -1, last_read = -1;

extern "C" __attribute__((naked, noinline)) void switch_stacks(uint32_t **, uint32_t *)
{
    asm("push {r3-r11, lr}; vpush {s16-s31}; str sp, [r0]; mov sp, r1; vpop {s16-s31}; pop {r3-r11, pc}");
}

osStatus rtos::Thread::start(mbed::Callback<void()> task)
{
    if (rank <= osPriorityNormal || size > sizeof stack) __builtin_trap();
    thread_task = task;
    thread_limit = stack + 1024 - size / 4;
    thread_stack = stack + 1024 - 26;
    stack[1023] = (uintptr_t) + [] { thread_task(); };
    return 0;
}

// The thread has the higher priority, so it runs whenever it is due.
static void pass(uint32_t time)
{
    const uint32_t until = now + time;
    if (in_thread) {
        wake_time = until / 1000 * 1000; // The scheduler ticks once a millisecond.
        switch_stacks(&thread_stack, main_stack);
        return;
    }
    while (thread_stack && wake_time <= until) {
        now = wake_time > now ? wake_time : now;
        in_thread = true;
        switch_stacks(&main_stack, thread_stack);
        in_thread = false;
        if (*thread_limit) __builtin_trap();
    }
    now = until > now ? until : now;
}

unsigned long micros() { return CLOCK_AT_START + now; }
void delay(unsigned long ms) { pass(1000 * ms); }

bool imu_is(int part)
{
    if (now > script.end_time) __builtin_trap();
    return part == script.part;
}

int imu_has_news()
{
    now += 4 * I2C_BYTE_TIME;
    while (newest + 1 < (int)script.reading_count && script.reading_times[newest + 1] <= now) newest++;
    return newest != last_read;
}

int imu_read(int first_channel, float &x, float &y, float &z)
{
    now += 9 * I2C_BYTE_TIME;
    const float *const values = script.readings[last_read = newest] + first_channel;
    x = values[0], y = values[1], z = values[2];
    return 1;
}

void USBSerial::begin(unsigned long) {}
USBSerial::operator bool() { return true; }
int USBSerial::available() { return now >= script.typing_time && *script.typed; }
int USBSerial::read() { return available() ? *script.typed++ : -1; }

size_t USBSerial::print(char letter) { return *script.printed++ = letter, 1; }
size_t USBSerial::println() { return pass(script.line_time), print("\r\n"); }

size_t USBSerial::print(const char text[])
{
    while (*text) print(*text++);
    return 1;
}

size_t USBSerial::print(unsigned long number, int)
{
    if (number >= 10) print(number / 10);
    return print((char)('0' + number % 10));
}

size_t USBSerial::print(int number, int)
{
    if (number < 0) print('-');
    return print((unsigned long)(number < 0 ? -number : number));
}

size_t USBSerial::print(double number, int digits)
{
    if (number < 0) print('-');
    unsigned long scale = 1;
    while (digits--) scale *= 10;
    const unsigned long scaled = (unsigned long)((number < 0 ? -number : number) * scale + 0.5);
    print(scaled / scale);
    print('.');
    for (unsigned long place = scale / 10; place; place /= 10) print((char)('0' + scaled / place % 10));
    return 1;
}

extern "C" void run()
{
    setup();
    while (now < script.end_time) loop();
    *script.printed = '\0';
}

// What the C library asks of a system, for strtof.
extern "C" {
void *_sbrk(int bytes)
{
    static char heap[16384] __attribute__((aligned(8))), *top = heap;
    return (top += bytes) - bytes;
}
#define ABSENT(name) int name() { __builtin_trap(); }
ABSENT(_close) ABSENT(_fstat) ABSENT(_getpid) ABSENT(_isatty) ABSENT(_kill) ABSENT(_lseek) ABSENT(_read) ABSENT(_write)
void _exit(int) { __builtin_trap(); }
void _fini() {}
}
