// SPDX-License-Identifier: GPL-2.0

//! Which user library goes with each chip.

use crate::abi::{
    mlx4::Mlx4,
    mthca::Mthca,
    UserAbi, //
};
use mlxrs_core::{
    hal::{
        arbel,
        connectx,
        tavor, //
    },
    records::QueueHal, //
};

/// A chip's data path, and the ABI of its library.
pub(crate) trait Chip: QueueHal {
    type Abi: UserAbi;
}

impl Chip for connectx::datapath::Queues {
    type Abi = Mlx4;
}

impl Chip for tavor::Queues {
    type Abi = Mthca;
}

impl Chip for arbel::Queues {
    type Abi = Mthca;
}
