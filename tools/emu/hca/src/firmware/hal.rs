// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What differs between the chips in the commands that they share.

use std::ops::Range;

use hca::firmware::{DeviceCaps, InitHca, QueryFw};
use hca::memory::{Mpt, Mtt};

use super::command::{Mailbox, Reply};
use crate::config::Config;
use crate::device::Device;
use crate::memory::IcmLayout;
use crate::ports::MemberList;
use crate::queue::{Cq, Eq, Srq};
use crate::transport::QpHal;
use crate::violation::Checked;

#[derive(Clone, Copy)]
pub(crate) struct Hal {
    pub(crate) start: &'static dyn StartHal,
    pub(crate) contexts: &'static dyn ContextHal,
    pub(crate) qp: &'static dyn QpHal,
}

/// The chip's part in QUERY_FW, MAP_ICM and INIT_HCA.
pub(crate) trait StartHal: Sync {
    fn query_fw(&self, config: &Config, common: QueryFw) -> QueryFw;
    /// The addresses at which INIT_HCA may put tables.
    fn table_space(&self, icm_size: u64) -> Range<u64> {
        0..icm_size
    }
    /// Log2 of the entries in the EQC table, and of the most that it may have.
    fn log_eqs(&self, device: &Device, init: &InitHca) -> Checked<(u8, u8)> {
        Ok((init.log_eqs(), device.params.caps.log_max_eqs()))
    }
    /// The size of the unit in which firmware counts its reserved MTTs.
    fn mtt_unit(&self, _init: &InitHca) -> u64 {
        Mtt::SIZE as u64
    }
    /// Adds to the tables that all chips have, and checks the chip's own fields of INIT_HCA.
    fn extend_layout(&self, caps: &DeviceCaps, init: &InitHca, layout: &mut IcmLayout) -> Checked;
    /// The number of hash buckets in the MCG table, and the form of its entries.
    fn mcg_format(&self, init: &InitHca) -> (u32, MemberList);
    /// Whether MAP_ICM may map a mapped page again at another bus address. `init` is in force.
    fn may_remap(&self, _init: &InitHca, _icm_address: u64) -> bool {
        false
    }
}

/// The chip's contexts of MPT entries, EQs, CQs and SRQs.
pub(crate) trait ContextHal: Sync {
    /// Checks the form of a new MPT entry's key.
    fn check_key(&self, _device: &Device, _mpt: &Mpt) -> Checked {
        Ok(())
    }
    fn windows_enabled(&self, device: &Device) -> bool;
    /// Checks that this PCI function may use an EQN.
    fn check_eqn(&self, _device: &Device, _eqn: u32) -> Checked {
        Ok(())
    }
    fn decode_eq(&self, device: &Device, mailbox: &Mailbox) -> Checked<Eq>;
    fn decode_cq(&self, device: &Device, mailbox: &Mailbox, cqn: u32) -> Checked<Cq>;
    fn decode_srq(&self, device: &Device, mailbox: &Mailbox, srqn: u32) -> Checked<Srq>;
    fn encode_srq(&self, srq: &Srq, posted: u16, mailbox: &Mailbox) -> Reply;
}
