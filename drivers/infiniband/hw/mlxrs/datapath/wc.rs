// SPDX-License-Identifier: GPL-2.0

//! Translating what a CQE says into a work completion.

use super::qp::Queues;
use hca::wqe::{
    SendOpcode,
    Syndrome, //
};
use mlxrs_core::records::QueueHal;
use queue::{
    cq::CqFormat,
    cqe::{
        Cqe,
        Received, //
    }, //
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
struct Meaning {
    opcode: WcOpcode,
    flags: WcFlags,
    /// The bytes transferred are the CQE's count under this mask, plus `fixed_length`.
    length_mask: u32,
    fixed_length: u32,
}

impl Meaning {
    /// The meaning of an operation whose bytes the CQE counts.
    const fn counted(opcode: WcOpcode) -> Self {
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

    const fn with(self, flag: WcFlag) -> Self {
        Self {
            flags: self.flags.with(flag, true),
            ..self
        }
    }
}

/// The meaning of each five-bit opcode. A table is the fastest way to translate one.
type Meanings = [Option<Meaning>; 32];

const fn by_send_opcode(mut known: &[(SendOpcode, Meaning)]) -> Meanings {
    let mut table = [None; 32];
    while let [(opcode, meaning), rest @ ..] = known {
        table[opcode.0 as usize] = Some(*meaning);
        known = rest;
    }
    table
}

const fn by_receive_code(codes: [Option<Received>; 32]) -> Meanings {
    let (mut table, mut code) = ([None; 32], 0);
    let (send, write) = (
        Meaning::counted(WcOpcode::Recv),
        Meaning::counted(WcOpcode::RecvRdmaWithImm),
    );
    while code < table.len() {
        table[code] = match codes[code] {
            Some(Received::Send) => Some(send),
            Some(Received::SendImmediate) => Some(send.with(WcFlag::WithImm)),
            Some(Received::SendInvalidate) => Some(send.with(WcFlag::WithInvalidate)),
            Some(Received::WriteImmediate) => Some(write.with(WcFlag::WithImm)),
            None => None,
        };
        code += 1;
    }
    table
}

const SENT: Meanings = {
    let (send, write) = (
        Meaning::fixed(WcOpcode::Send, 0),
        Meaning::fixed(WcOpcode::RdmaWrite, 0),
    );
    const fn atomic(opcode: WcOpcode) -> Meaning {
        Meaning::fixed(opcode, ATOMIC_SIZE)
    }
    by_send_opcode(&[
        (SendOpcode::SEND, send),
        (SendOpcode::SEND_IMMEDIATE, send.with(WcFlag::WithImm)),
        (SendOpcode::SEND_INVALIDATE, send),
        (SendOpcode::WRITE, write),
        (SendOpcode::WRITE_IMMEDIATE, write.with(WcFlag::WithImm)),
        (SendOpcode::READ, Meaning::counted(WcOpcode::RdmaRead)),
        (SendOpcode::COMPARE_SWAP, atomic(WcOpcode::CompareSwap)),
        (SendOpcode::FETCH_ADD, atomic(WcOpcode::FetchAdd)),
        (
            SendOpcode::MASKED_COMPARE_SWAP,
            atomic(WcOpcode::MaskedCompareSwap),
        ),
        (
            SendOpcode::MASKED_FETCH_ADD,
            atomic(WcOpcode::MaskedFetchAdd),
        ),
        (SendOpcode::LSO, Meaning::fixed(WcOpcode::Lso, 0)),
        (
            SendOpcode::FAST_REGISTER,
            Meaning::fixed(WcOpcode::RegMr, 0),
        ),
        (
            SendOpcode::LOCAL_INVALIDATE,
            Meaning::fixed(WcOpcode::LocalInvalidate, 0),
        ),
    ])
};

/// The completion of a send that succeeded, unless its opcode is none that can be posted.
#[inline(always)]
pub(super) fn sent(cqe: &impl Cqe) -> Option<Wc> {
    let meaning = SENT.get(usize::from(cqe.send_code().0))?.as_ref()?;
    Some(Wc {
        opcode: meaning.opcode,
        flags: meaning.flags,
        byte_len: cqe.byte_count() & meaning.length_mask | meaning.fixed_length,
        ..Wc::default()
    })
}

/// The same for the two usual opcodes, or `None` for any other. It spares them the table's cache line.
#[inline(always)]
pub(super) fn sent_message(cqe: &impl Cqe) -> Option<Wc> {
    const WITH: u32 = SendOpcode::SEND_IMMEDIATE.0 as u32;
    const IMMEDIATE: u32 = WITH ^ SendOpcode::SEND.0 as u32;
    const { assert!(IMMEDIATE.is_power_of_two()) };
    // Working on a byte would take three more instructions.
    let code = u32::from(cqe.send_code().0);
    (code | IMMEDIATE == WITH).then(|| Wc {
        flags: WcFlags::empty().with(WcFlag::WithImm, code & IMMEDIATE != 0),
        ..Wc::default()
    })
}

/// The completion of a receive that succeeded on a connection, unless its opcode is unknown.
#[inline(always)]
pub(super) fn received<E: Cqe>(cqe: &E) -> Option<Wc> {
    let meanings = const { &by_receive_code(E::RECEIVED) };
    let meaning = meanings.get(usize::from(cqe.receive_code()))?.as_ref()?;
    Some(Wc {
        opcode: meaning.opcode,
        flags: meaning.flags,
        byte_len: cqe.byte_count(),
        immediate: cqe.immediate_or_key(),
        invalidated_key: cqe.immediate_or_key(),
        ..Wc::default()
    })
}

#[inline(always)]
pub(super) fn is_on_roce<Q: QueueHal>(queues: &Queues<Q>) -> bool {
    Q::Format::HAS_ROCE && queues.is_on_roce.get() != 0
}

/// The same for a datagram on InfiniBand, which also says where it came from.
#[inline(always)]
pub(super) fn received_datagram<Q: QueueHal>(cqe: &<Q::Format as CqFormat>::Cqe) -> Option<Wc> {
    let (wc, source) = (received(cqe)?, cqe.source());
    let checksums_ok = Q::Format::VERIFIES_CHECKSUMS && source.checksums_ok;
    Some(Wc {
        flags: wc
            .flags
            .with(WcFlag::Grh, source.has_grh)
            .with(WcFlag::IpChecksumOk, checksums_ok),
        src_qp: source.qpn,
        slid: source.lid,
        pkey_index: source.pkey_index,
        sl: source.service_level,
        dlid_path_bits: source.path_bits,
        ..wc
    })
}

/// The same for any QP.
#[inline(always)]
pub(super) fn received_on<Q: QueueHal>(
    cqe: &<Q::Format as CqFormat>::Cqe,
    queues: &Queues<Q>,
) -> Option<Wc> {
    if queues.send.transport.is_connected() {
        return received(cqe);
    }
    if !is_on_roce(queues) {
        return received_datagram::<Q>(cqe);
    }
    let (wc, source) = (received(cqe)?, cqe.source());
    Some(Wc {
        flags: wc.flags | WcFlag::Grh,
        src_qp: source.qpn,
        vlan: source.tag.map(|tag| tag & 0xfff),
        // CAST: The priority has three bits.
        sl: source.tag.map_or(0, |tag| (tag >> 13) as u8),
        ..wc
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
