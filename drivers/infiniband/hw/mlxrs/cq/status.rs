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

/// The completion of a send request that succeeded, unless `opcode` is none that was posted.
#[inline(always)]
pub(crate) fn sent(opcode: SendOpcode, length: u32) -> Option<Wc> {
    let (kind, byte_len) = match opcode {
        SendOpcode::SEND | SendOpcode::SEND_IMMEDIATE | SendOpcode::SEND_INVALIDATE => {
            (WcOpcode::Send, 0)
        }
        SendOpcode::WRITE | SendOpcode::WRITE_IMMEDIATE => (WcOpcode::RdmaWrite, 0),
        SendOpcode::READ => (WcOpcode::RdmaRead, length),
        SendOpcode::COMPARE_SWAP => (WcOpcode::CompareSwap, ATOMIC_SIZE),
        SendOpcode::FETCH_ADD => (WcOpcode::FetchAdd, ATOMIC_SIZE),
        SendOpcode::MASKED_COMPARE_SWAP => (WcOpcode::MaskedCompareSwap, ATOMIC_SIZE),
        SendOpcode::MASKED_FETCH_ADD => (WcOpcode::MaskedFetchAdd, ATOMIC_SIZE),
        SendOpcode::LSO => (WcOpcode::Lso, 0),
        SendOpcode::FAST_REGISTER => (WcOpcode::RegMr, 0),
        SendOpcode::LOCAL_INVALIDATE => (WcOpcode::LocalInvalidate, 0),
        _ => return None,
    };
    let immediate = matches!(
        opcode,
        SendOpcode::SEND_IMMEDIATE | SendOpcode::WRITE_IMMEDIATE
    );
    Some(Wc {
        opcode: kind,
        byte_len,
        flags: WcFlags::empty().with(WcFlag::WithImm, immediate),
        ..Wc::default()
    })
}

/// The completion of a request that failed.
#[inline]
pub(crate) fn failed(syndrome: Syndrome, vendor_syndrome: u8, is_send: bool) -> Wc {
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
