// The calls that Arduino's IMU libraries share. board.cpp plays a recording through them, with no FIFO.
#pragma once
#include <Arduino.h>

bool imu_is(int part);
int imu_has_news();
int imu_read(int first_channel, float &x, float &y, float &z);

template <int Part, int Centihertz> class Imu {
public:
    int begin() { return imu_is(Part); }
    int accelerationAvailable() { return imu_has_news(); }
    int readAcceleration(float &x, float &y, float &z) { return imu_read(0, x, y, z); }
    int readGyroscope(float &x, float &y, float &z) { return imu_read(3, x, y, z); }
    float accelerationSampleRate() { return Centihertz / 100.0f; }
};
