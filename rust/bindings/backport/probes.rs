// SPDX-License-Identifier: GPL-2.0

//! Each item is compiled alone. If that of `NAME` fails, every crate gets the cfg `LACKS_NAME`.

#[cfg(probe = "BARRIERS")]
use kernel::sync::barrier::dma_mb;

#[cfg(probe = "DMA_ADDRESS")]
const _: fn(&kernel::dma::Coherent<u8>) -> kernel::dma::DmaAddress = |it| it.dma_address();

#[cfg(probe = "ERRNOS")]
use kernel::error::code::EOPNOTSUPP;

#[cfg(probe = "FAUX_DEVICE")]
use kernel::faux::Device;

#[cfg(probe = "ID_INFO_REFERENCES")]
const _: kernel::device_id::IdArray<kernel::pci::DeviceId, u8, 1> =
    kernel::device_id::IdArray::new([(kernel::pci::DeviceId::from_class(0, 0), &0)]);

#[cfg(probe = "MILLIS_CEIL")]
const _: fn(kernel::time::Delta) -> i64 = |it| it.as_millis_ceil();

#[cfg(probe = "OWNER_MODULE")]
use kernel::module::this_module;

#[cfg(probe = "RAW_TRY_INIT")]
use pin_init::raw_try_init;

#[cfg(probe = "SPINLOCK_IRQ")]
use kernel::sync::SpinLockIrq;

#[cfg(probe = "SRQ_BUFFER_ATTRIBUTE")]
use module_bindings::UVERBS_ATTR_CREATE_SRQ_BUF_UMEM;

#[cfg(probe = "SYNCHRONIZE_RCU")]
use kernel::sync::rcu::synchronize_rcu;
