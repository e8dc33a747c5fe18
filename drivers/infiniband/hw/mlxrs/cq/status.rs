// SPDX-License-Identifier: GPL-2.0

//! The codes in a completion that all chips share.

use hca::wqe::{
    SendOpcode,
    Syndrome, //
};
use rdma::wc::{
    Wc,
    WcFlag,
    WcFlags,
    WcOpcode,
    WcStatus, //
};

const ATOMIC_SIZE: u32 = 8;

/// What an opcode says of a request that succeeded.
#[derive(Clone, Copy)]
pub(crate) struct Meaning {
    opcode: WcOpcode,
    flags: WcFlags,
    /// The bytes transferred are the entry's count under this mask, and `fixed_length`.
    length_mask: u32,
    fixed_length: u32,
}

impl Meaning {
    /// Of a request for which the entry counts the bytes.
    pub(crate) const fn counted(opcode: WcOpcode) -> Self {
        Self {
            length_mask: u32::MAX,
            ..Self::fixed(opcode, 0)
        }
    }

    const fn fixed(opcode: WcOpcode, fixed_length: u32) -> Self {
        Self {
            opcode,
            flags: WcFlags::empty(),
            length_mask: 0,
            fixed_length,
        }
    }

    pub(crate) const fn with(self, flag: WcFlag) -> Self {
        Self {
            flags: self.flags.with(flag, true),
            ..self
        }
    }
}

/// The meaning of each five-bit opcode.
pub(crate) struct Meanings([Option<Meaning>; 32]);

impl Meanings {
    pub(crate) const fn new(mut known: &[(u8, Meaning)]) -> Self {
        let mut table = [None; 32];
        while let [(opcode, meaning), rest @ ..] = known {
            table[*opcode as usize] = Some(*meaning);
            known = rest;
        }
        Self(table)
    }

    /// Gives `meaning` to the opcodes that have none, below the low five bits of `end`.
    pub(crate) const fn otherwise(mut self, meaning: Meaning, end: u8) -> Self {
        let mut opcode = end as usize % self.0.len();
        while opcode > 0 {
            opcode -= 1;
            if self.0[opcode].is_none() {
                self.0[opcode] = Some(meaning);
            }
        }
        self
    }

    /// The completion of a receive, unless `opcode` is unknown.
    #[inline(always)]
    pub(crate) fn received(&self, opcode: u8, length: u32, immediate: u32) -> Option<Wc> {
        let meaning = self.0.get(usize::from(opcode))?.as_ref()?;
        Some(Wc {
            opcode: meaning.opcode,
            flags: meaning.flags,
            byte_len: length,
            immediate,
            ..Wc::default()
        })
    }
}

const SENT: Meanings = {
    let (send, write) = (
        Meaning::fixed(WcOpcode::Send, 0),
        Meaning::fixed(WcOpcode::RdmaWrite, 0),
    );
    const fn atomic(opcode: WcOpcode) -> Meaning {
        Meaning::fixed(opcode, ATOMIC_SIZE)
    }
    Meanings::new(&[
        (SendOpcode::SEND.0, send),
        (SendOpcode::SEND_IMMEDIATE.0, send.with(WcFlag::WithImm)),
        (SendOpcode::SEND_INVALIDATE.0, send),
        (SendOpcode::WRITE.0, write),
        (SendOpcode::WRITE_IMMEDIATE.0, write.with(WcFlag::WithImm)),
        (SendOpcode::READ.0, Meaning::counted(WcOpcode::RdmaRead)),
        (SendOpcode::COMPARE_SWAP.0, atomic(WcOpcode::CompareSwap)),
        (SendOpcode::FETCH_ADD.0, atomic(WcOpcode::FetchAdd)),
        (
            SendOpcode::MASKED_COMPARE_SWAP.0,
            atomic(WcOpcode::MaskedCompareSwap),
        ),
        (
            SendOpcode::MASKED_FETCH_ADD.0,
            atomic(WcOpcode::MaskedFetchAdd),
        ),
        (SendOpcode::LSO.0, Meaning::fixed(WcOpcode::Lso, 0)),
        (
            SendOpcode::FAST_REGISTER.0,
            Meaning::fixed(WcOpcode::RegMr, 0),
        ),
        (
            SendOpcode::LOCAL_INVALIDATE.0,
            Meaning::fixed(WcOpcode::LocalInvalidate, 0),
        ),
    ])
};

/// The completion of a send request that succeeded, unless `opcode` is none that was posted.
#[inline(always)]
pub(crate) fn sent(opcode: SendOpcode, length: u32) -> Option<Wc> {
    let meaning = SENT.0.get(usize::from(opcode.0))?.as_ref()?;
    Some(Wc {
        opcode: meaning.opcode,
        flags: meaning.flags,
        byte_len: length & meaning.length_mask | meaning.fixed_length,
        ..Wc::default()
    })
}

/// The completion of a request that failed.
pub(super) fn failed((syndrome, vendor_syndrome): (Syndrome, u8), is_send: bool) -> Wc {
    Wc {
        status: status(syndrome),
        opcode: if is_send {
            WcOpcode::Send
        } else {
            WcOpcode::Recv
        },
        vendor_err: vendor_syndrome.into(),
        ..Wc::default()
    }
}

/// The completion of a request that the adapter will never carry out.
pub(super) fn flushed(is_send: bool) -> Wc {
    failed((Syndrome::FLUSHED, 0), is_send)
}

#[cold]
fn status(syndrome: Syndrome) -> WcStatus {
    match syndrome {
        Syndrome::LOCAL_LENGTH => WcStatus::LocalLength,
        Syndrome::LOCAL_QP_OPERATION => WcStatus::LocalQpOperation,
        Syndrome::LOCAL_PROTECTION => WcStatus::LocalProtection,
        Syndrome::FLUSHED => WcStatus::Flushed,
        Syndrome::WINDOW_BIND => WcStatus::MwBind,
        Syndrome::BAD_RESPONSE => WcStatus::BadResponse,
        Syndrome::LOCAL_ACCESS => WcStatus::LocalAccess,
        Syndrome::REMOTE_INVALID_REQUEST => WcStatus::RemoteInvalidRequest,
        Syndrome::REMOTE_ACCESS => WcStatus::RemoteAccess,
        Syndrome::REMOTE_OPERATION => WcStatus::RemoteOperation,
        Syndrome::RETRY_EXCEEDED => WcStatus::RetryExceeded,
        Syndrome::RNR_RETRY_EXCEEDED => WcStatus::RnrRetryExceeded,
        Syndrome::REMOTE_ABORTED => WcStatus::RemoteAbort,
        _ => WcStatus::General,
    }
}
