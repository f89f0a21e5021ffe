#include "imu.h"
static Imu<2, 9984> IMU;
