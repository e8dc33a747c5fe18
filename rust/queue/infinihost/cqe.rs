// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The CQEs of an InfiniHost.

use crate::{
    cqe::{self, Entry, Origin, Received, Source},
    layout::WqLayout,
};
use hca::{
    infinihost::{Cqe, CqeOpcode},
    wqe::{SendOpcode, Syndrome},
};

impl cqe::Cqe for Cqe {
    const NAMES_RECEIVES: bool = true;
    const CONNECTED_WORDS: u8 = 0b1111_0000;
    const HAS_INVALIDATE: bool = false;
    const RECEIVED: [Option<Received>; 32] = {
        // Nothing says which opcode a plain message has in every firmware.
        let mut table = [Some(Received::Send); 32];
        table[CqeOpcode::SEND_LAST_IMMEDIATE.0 as usize] = Some(Received::SendImmediate);
        table[CqeOpcode::SEND_ONLY_IMMEDIATE.0 as usize] = Some(Received::SendImmediate);
        table[CqeOpcode::WRITE_LAST_IMMEDIATE.0 as usize] = Some(Received::WriteImmediate);
        table[CqeOpcode::WRITE_ONLY_IMMEDIATE.0 as usize] = Some(Received::WriteImmediate);
        table[CqeOpcode::RECEIVE_ERROR.0 as usize % 32] = None;
        table[CqeOpcode::SEND_ERROR.0 as usize % 32] = None;
        table
    };

    #[inline(always)]
    fn new(entry: Entry) -> Self {
        Self::from_words(entry)
    }

    #[inline(always)]
    fn origin(&self) -> Origin {
        let is_send = match self.opcode() {
            CqeOpcode::SEND_ERROR => true,
            CqeOpcode::RECEIVE_ERROR => false,
            _ => self.is_send(),
        };
        Origin {
            qpn: self.qpn(),
            is_send,
            position: self.wqe(),
        }
    }

    /// Some Sinai firmware names a receive queue's last slot as the one before its first. Wrapping
    /// makes that come out right once the index is masked.
    #[inline(always)]
    fn slot_index(position: u32, layout: &WqLayout) -> u32 {
        position
            .wrapping_sub(layout.offset)
            .wrapping_shr(layout.log_stride.into())
    }

    #[inline(always)]
    fn is_successful_send(&self) -> bool {
        self.is_send()
    }

    #[inline(always)]
    fn send_code(&self) -> SendOpcode {
        self.send_opcode()
    }

    #[inline(always)]
    fn receive_code(&self) -> u8 {
        self.receive_opcode().0
    }

    #[inline(always)]
    fn byte_count(&self) -> u32 {
        self.length()
    }

    #[inline(always)]
    fn immediate_or_key(&self) -> u32 {
        self.immediate()
    }

    #[inline(always)]
    fn source(&self) -> Source {
        Source {
            tag: None,
            qpn: self.source_qpn(),
            lid: self.slid(),
            pkey_index: self.pkey_index(),
            service_level: self.service_level(),
            path_bits: self.path_bits(),
            has_grh: self.has_grh(),
            checksums_ok: self.ip_ok() && self.checksum_high() & self.checksum_low() == u8::MAX,
            ipv4_checksums_ok: self.ip_ok()
                && self.checksum_high() & self.checksum_low() == u8::MAX,
        }
    }

    #[inline]
    fn error(&self) -> Option<(Syndrome, u8)> {
        matches!(
            self.opcode(),
            CqeOpcode::SEND_ERROR | CqeOpcode::RECEIVE_ERROR
        )
        .then(|| (self.syndrome(), self.vendor_syndrome()))
    }
}
