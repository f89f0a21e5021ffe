#include "imu.h"
static Imu<1, 11900> IMU;
