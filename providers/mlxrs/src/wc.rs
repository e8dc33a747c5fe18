// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Translating what a CQE says into a work completion, apart from its `wr_id` and its QP.

use crate::sys::*;
use hca::wqe::{SendOpcode, Syndrome};
use queue::cqe::{Cqe, Received};

const ATOMIC_SIZE: u32 = 8;

/// What the port of a UD or raw packet QP means for its requests. It is one byte, to be atomic.
#[derive(Clone, Copy, Default)]
pub struct Link(pub u8);

impl Link {
    const ETHERNET: u8 = 1 << 0;
    const CHECKSUMS: u8 = 1 << 1;

    pub fn new(is_ethernet: bool, has_checksums: bool) -> Self {
        let bit = |is_set, bit| u8::from(is_set) * bit;
        Self(bit(is_ethernet, Self::ETHERNET) | bit(has_checksums, Self::CHECKSUMS))
    }

    /// Whether the adapter computes and verifies IP checksums.
    #[inline(always)]
    pub fn has_checksums(self) -> bool {
        self.0 & Self::CHECKSUMS != 0
    }
}

/// A completion with nothing in it. `Default` is not `const`.
const BLANK: ibv_wc = ibv_wc {
    wr_id: 0,
    status: IBV_WC_SUCCESS,
    opcode: IBV_WC_SEND,
    vendor_err: 0,
    byte_len: 0,
    __bindgen_anon_1: ibv_wc__bindgen_ty_1 { imm_data: 0 },
    qp_num: 0,
    src_qp: 0,
    wc_flags: 0,
    pkey_index: 0,
    slid: 0,
    sl: 0,
    dlid_path_bits: 0,
};

/// The `opcode` and the `wc_flags` for a five-bit code. A table is the fastest way to find them.
type Meanings = [(ibv_wc_opcode, u32); 32];

const UNKNOWN: (ibv_wc_opcode, u32) = (u32::MAX, 0);

#[inline(always)]
fn meaning(table: &Meanings, code: u8) -> Option<(ibv_wc_opcode, u32)> {
    table
        .get(usize::from(code))
        .copied()
        .filter(|&(opcode, _)| opcode != UNKNOWN.0)
}

#[expect(clippy::indexing_slicing, reason = "it runs at compile time")]
const SENT: Meanings = {
    let known = [
        (SendOpcode::SEND, IBV_WC_SEND, 0),
        (SendOpcode::SEND_IMMEDIATE, IBV_WC_SEND, IBV_WC_WITH_IMM),
        (SendOpcode::SEND_INVALIDATE, IBV_WC_SEND, 0),
        (SendOpcode::WRITE, IBV_WC_RDMA_WRITE, 0),
        (
            SendOpcode::WRITE_IMMEDIATE,
            IBV_WC_RDMA_WRITE,
            IBV_WC_WITH_IMM,
        ),
        (SendOpcode::READ, IBV_WC_RDMA_READ, 0),
        (SendOpcode::COMPARE_SWAP, IBV_WC_COMP_SWAP, 0),
        (SendOpcode::FETCH_ADD, IBV_WC_FETCH_ADD, 0),
        (SendOpcode::BIND_WINDOW, IBV_WC_BIND_MW, 0),
        (SendOpcode::LOCAL_INVALIDATE, IBV_WC_LOCAL_INV, 0),
    ];
    let (mut table, mut row) = ([UNKNOWN; 32], 0);
    while row < known.len() {
        let (code, opcode, flags) = known[row];
        table[code.0 as usize] = (opcode, flags);
        row += 1;
    }
    table
};

#[expect(clippy::indexing_slicing, reason = "it runs at compile time")]
const fn received_meanings(codes: [Option<Received>; 32]) -> Meanings {
    let (mut table, mut code) = ([UNKNOWN; 32], 0);
    while code < table.len() {
        if let Some(received) = codes[code] {
            table[code] = match received {
                Received::Send => (IBV_WC_RECV, 0),
                Received::SendImmediate => (IBV_WC_RECV, IBV_WC_WITH_IMM),
                Received::SendInvalidate => (IBV_WC_RECV, IBV_WC_WITH_INV),
                Received::WriteImmediate => (IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM),
            };
        }
        code += 1;
    }
    table
}

/// The completion of a send that succeeded, unless its opcode is none that can be posted.
#[inline(always)]
pub fn sent(cqe: &impl Cqe) -> Option<ibv_wc> {
    let (opcode, wc_flags) = meaning(&SENT, cqe.send_code().0)?;
    let is_atomic = matches!(opcode, IBV_WC_COMP_SWAP | IBV_WC_FETCH_ADD);
    Some(ibv_wc {
        opcode,
        wc_flags,
        byte_len: if is_atomic {
            ATOMIC_SIZE
        } else {
            cqe.byte_count()
        },
        ..BLANK
    })
}

/// The completion of a receive that succeeded on a connection, unless its opcode is unknown.
#[inline(always)]
pub fn received<E: Cqe>(cqe: &E) -> Option<ibv_wc> {
    let meanings = const { &received_meanings(E::RECEIVED) };
    let (opcode, wc_flags) = meaning(meanings, cqe.receive_code())?;
    let imm_data = match E::HAS_INVALIDATE && wc_flags == IBV_WC_WITH_INV {
        true => cqe.immediate_or_key(),
        false => cqe.immediate_or_key().to_be(),
    };
    Some(ibv_wc {
        opcode,
        wc_flags,
        byte_len: cqe.byte_count(),
        __bindgen_anon_1: ibv_wc__bindgen_ty_1 { imm_data },
        ..BLANK
    })
}

/// The same with its sender, as a datagram needs.
#[inline(always)]
pub fn received_from(cqe: &impl Cqe, link: Link) -> Option<ibv_wc> {
    let (wc, source) = (received(cqe)?, cqe.source());
    let flag = |is_set, flag| if is_set { flag } else { 0 };
    let wc = ibv_wc {
        wc_flags: wc.wc_flags
            | flag(source.has_grh, IBV_WC_GRH)
            | flag(
                link.has_checksums() && source.ipv4_checksums_ok,
                IBV_WC_IP_CSUM_OK,
            ),
        src_qp: source.qpn,
        ..wc
    };
    if link.0 & Link::ETHERNET != 0 {
        let sl = source.tag.map_or(0, |tag| (tag >> 13) as u8);
        return Some(ibv_wc { sl, ..wc });
    }
    Some(ibv_wc {
        slid: source.lid,
        pkey_index: source.pkey_index,
        sl: source.service_level,
        dlid_path_bits: source.path_bits,
        ..wc
    })
}

/// The completion of any CQE, unless its opcode is unknown.
pub fn any(cqe: &impl Cqe, link: Link) -> Option<ibv_wc> {
    let is_send = cqe.origin().is_send;
    match cqe.error() {
        Some((syndrome, vendor_syndrome)) => Some(ibv_wc {
            status: status(syndrome),
            opcode: if is_send { IBV_WC_SEND } else { IBV_WC_RECV },
            vendor_err: vendor_syndrome.into(),
            ..BLANK
        }),
        None if is_send => sent(cqe),
        None => received_from(cqe, link),
    }
}

#[cold]
fn status(syndrome: Syndrome) -> ibv_wc_status {
    match syndrome {
        Syndrome::LOCAL_LENGTH => IBV_WC_LOC_LEN_ERR,
        Syndrome::LOCAL_QP_OPERATION => IBV_WC_LOC_QP_OP_ERR,
        Syndrome::LOCAL_PROTECTION => IBV_WC_LOC_PROT_ERR,
        Syndrome::FLUSHED => IBV_WC_WR_FLUSH_ERR,
        Syndrome::WINDOW_BIND => IBV_WC_MW_BIND_ERR,
        Syndrome::BAD_RESPONSE => IBV_WC_BAD_RESP_ERR,
        Syndrome::LOCAL_ACCESS => IBV_WC_LOC_ACCESS_ERR,
        Syndrome::REMOTE_INVALID_REQUEST => IBV_WC_REM_INV_REQ_ERR,
        Syndrome::REMOTE_ACCESS => IBV_WC_REM_ACCESS_ERR,
        Syndrome::REMOTE_OPERATION => IBV_WC_REM_OP_ERR,
        Syndrome::RETRY_EXCEEDED => IBV_WC_RETRY_EXC_ERR,
        Syndrome::RNR_RETRY_EXCEEDED => IBV_WC_RNR_RETRY_EXC_ERR,
        Syndrome::REMOTE_ABORTED => IBV_WC_REM_ABORT_ERR,
        _ => IBV_WC_GENERAL_ERR,
    }
}
