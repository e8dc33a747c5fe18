// SPDX-License-Identifier: GPL-2.0

//! The doorbell and the BlueFlame register of a send queue.
//!
//! Each write here is made under RCU or with softirqs off, either of which holds a reset off.

use crate::{
    caps::power,
    cmd::Cmd,
    hca::Hca,
    id::allocator::Id, //
};
use hca::{
    connectx::{
        SendDoorbell,
        BLUEFLAME_QPN_CLASH,
        PREFETCH_SIZE,
        SEND_DOORBELL, //
    },
    registers::UAR_BAR, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};
use queue::ethernet::send::Block;
use support::pci::{
    Registers,
    WriteCombining, //
};

/// A register through which a WQE reaches the adapter without being fetched.
pub struct BlueFlame {
    page: WriteCombining,
    /// The register has two buffers of this size, which are used in turn.
    buffer_size: usize,
    offset: usize,
    cmd: Arc<Cmd>,
    /// Keeps the UAR that the page belongs to.
    _uar: Arc<Id>,
}

impl BlueFlame {
    /// The most blocks of a WQE that goes this way.
    pub const MAX_BLOCKS: usize = 2;

    fn new(hca: &Hca, uar: &Arc<Id>) -> Result<Self> {
        let log_size = hca.caps.dev.log_blueflame_register_size();
        let buffer_size = power(log_size, hca::PAGE_SHIFT) as usize / 2;
        if buffer_size < Self::MAX_BLOCKS * PREFETCH_SIZE {
            return Err(ENODEV);
        }
        // The BlueFlame pages follow the UARs, one for each.
        let offset = (hca.limits().uars.end + uar.get()) as usize * PAGE_SIZE;
        Ok(Self {
            page: WriteCombining::map(hca.function(), UAR_BAR.into(), offset, PAGE_SIZE)?,
            buffer_size,
            offset: 0,
            cmd: hca.cmd.clone(),
            _uar: uar.clone(),
        })
    }

    /// Gives the adapter the blocks of a WQE that is also in the ring. It stands for a doorbell.
    #[inline(always)]
    pub fn send(&mut self, blocks: &[Block]) {
        if self.cmd.is_running() {
            self.page.write_lines(self.offset, blocks);
            self.offset ^= self.buffer_size;
        }
    }
}

/// The doorbell of one QP.
pub struct Doorbell {
    page: Registers,
    value: u32,
    cmd: Arc<Cmd>,
    /// The UAR's index, in host pages.
    pub(super) uar: u32,
    _uar: Option<Arc<Id>>,
}

impl Doorbell {
    /// Maps a doorbell for QP `qpn`, with a BlueFlame register if one is wanted and to be had.
    pub(super) fn new(hca: &Hca, qpn: u32, blueflame: bool) -> Result<(Self, Option<BlueFlame>)> {
        let can_have = blueflame && hca.caps.dev.blueflame() && qpn & BLUEFLAME_QPN_CLASH == 0;
        // Each process needs a UAR too, and with large pages there are few.
        let uars = &hca.tables.uars;
        let is_spare = uars.used() < uars.capacity() / 2;
        let own = (can_have && is_spare).then(|| uars.alloc().ok()).flatten();
        let own = own.map(|id| Arc::new(id, GFP_KERNEL)).transpose()?;
        let blueflame = own.as_ref().and_then(|own| BlueFlame::new(hca, own).ok());
        let own = own.filter(|_| blueflame.is_some());

        let uar = own.as_ref().map_or(hca.kernel_uar(), |own| own.get());
        let offset = uar as usize * PAGE_SIZE;
        let [value] = *SendDoorbell::zeroed().with_qpn(qpn).words();
        let doorbell = Self {
            page: Registers::map(hca.function(), UAR_BAR.into(), offset, PAGE_SIZE)?,
            value: u32::from_be(value),
            cmd: hca.cmd.clone(),
            uar,
            _uar: own,
        };
        Ok((doorbell, blueflame))
    }

    /// Has the adapter look for new WQEs.
    #[inline(always)]
    pub fn ring(&self) {
        if self.cmd.is_running() {
            support::barrier::dma_wmb();
            self.page.write32(SEND_DOORBELL, self.value);
        }
    }
}
