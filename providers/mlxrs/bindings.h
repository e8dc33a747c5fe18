/* SPDX-License-Identifier: GPL-2.0 OR MIT */

#include <infiniband/driver.h>
#include <rdma/mlx4-abi.h>
#include <rdma/mthca-abi.h>
