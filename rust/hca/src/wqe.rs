// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The work request segments, opcodes and error syndromes that the chips share.

use crate::qp::AddressVector;

/// Sizes of work requests are counted in units of this many bytes.
pub const UNIT: usize = 16;
/// The key that ends a scatter list which is shorter than its slot.
pub const END_OF_LIST_KEY: u32 = 0x100;

layout! {
    /// One entry of a gather or scatter list.
    pub struct DataSegment[0x10] {
        /// This is an [`InlineSegment`] instead.
        is_inline, with_is_inline: bool = 0x00[31];
        length, with_length: u32 = 0x00[30:0];
        key, with_key: u32 = 0x04;
        address, with_address: u64 = 0x08;
    }

    /// The header of data held in the request. The next segment starts at a multiple of 16.
    pub struct InlineSegment[0x04] {
        is_inline, with_is_inline: bool = 0x00[31];
        length, with_length: u16 = 0x00[9:0];
    }

    /// The target of an RDMA or atomic request.
    pub struct RemoteSegment[0x10] {
        address, with_address: u64 = 0x00;
        key, with_key: u32 = 0x08;
    }

    /// The operands of an atomic request.
    pub struct AtomicSegment[0x10] {
        swap_or_add, with_swap_or_add: u64 = 0x00;
        /// For a masked fetch-and-add, the top bit of each field.
        compare, with_compare: u64 = 0x08;
    }

    /// The destination of a datagram on Arbel and ConnectX.
    pub struct DatagramSegment[0x30] {
        address, with_address: AddressVector = 0x00;
        qpn, with_qpn: u32 = 0x20[23:0];
        qkey, with_qkey: u32 = 0x24;
    }

    /// The body of a request to bind a window.
    pub struct BindSegment[0x20] {
        atomic, with_atomic: bool = 0x00[31];
        remote_write, with_remote_write: bool = 0x00[30];
        remote_read, with_remote_read: bool = 0x00[29];
        /// ConnectX.
        type_2, with_type_2: bool = 0x04[31];
        /// ConnectX.
        zero_based, with_zero_based: bool = 0x04[30];
        window_key, with_window_key: u32 = 0x08;
        region_key, with_region_key: u32 = 0x0c;
        address, with_address: u64 = 0x10;
        length, with_length: u64 = 0x18;
    }

    /// The last two words of the first segment of a send request.
    pub struct SendFlags[0x08] {
        /// On an XRC QP: the target SRQ.
        srqn, with_srqn: u32 = 0x00[31:8];
        /// On an MLX QP: send on the management lane.
        vl15, with_vl15: bool = 0x00[17];
        /// On an MLX QP: leave the header's source LID as it is.
        keep_source_lid, with_keep_source_lid: bool = 0x00[16];
        /// On an MLX QP.
        service_level, with_service_level: u8 = 0x00[11:8];
        /// ConnectX: wait for all earlier requests.
        strong_order, with_strong_order: bool = 0x00[7];
        transport_checksum, with_transport_checksum: bool = 0x00[5];
        ip_checksum, with_ip_checksum: bool = 0x00[4];
        signaled, with_signaled: bool = 0x00[3];
        /// ConnectX drivers set this along with [`Self::signaled`].
        event, with_event: bool = 0x00[2];
        /// On an Ethernet QP it means instead that the frame gets no ICRC, so it is always set.
        solicited, with_solicited: bool = 0x00[1];
        /// ConnectX: force loopback. InfiniHost drivers set it on all but MLX QPs.
        bit_0, with_bit_0: bool = 0x00[0];
        /// Immediate data, or the key to invalidate.
        immediate, with_immediate: u32 = 0x04;
        /// On an MLX QP.
        dlid, with_dlid: u16 = 0x04[31:16];
        /// On an Ethernet QP, to let the port loop the frame back: the top of its destination MAC.
        loopback_mac_high, with_loopback_mac_high: u16 = 0x00[31:16];
        /// The rest of that MAC.
        loopback_mac_low, with_loopback_mac_low: u32 = 0x04;
    }
}

codes! {
    /// What a send request does. Its completion repeats the code.
    pub struct SendOpcode(u8) {
        NOP = 0x00,
        SEND_INVALIDATE = 0x01,
        WRITE = 0x08,
        WRITE_IMMEDIATE = 0x09,
        SEND = 0x0a,
        SEND_IMMEDIATE = 0x0b,
        LSO = 0x0e,
        READ = 0x10,
        COMPARE_SWAP = 0x11,
        FETCH_ADD = 0x12,
        MASKED_COMPARE_SWAP = 0x14,
        MASKED_FETCH_ADD = 0x15,
        BIND_WINDOW = 0x18,
        FAST_REGISTER = 0x19,
        LOCAL_INVALIDATE = 0x1b,
    }

    /// Why a request failed.
    pub struct Syndrome(u8) {
        LOCAL_LENGTH = 0x01,
        LOCAL_QP_OPERATION = 0x02,
        LOCAL_EEC_OPERATION = 0x03,
        LOCAL_PROTECTION = 0x04,
        FLUSHED = 0x05,
        WINDOW_BIND = 0x06,
        BAD_RESPONSE = 0x10,
        LOCAL_ACCESS = 0x11,
        REMOTE_INVALID_REQUEST = 0x12,
        REMOTE_ACCESS = 0x13,
        REMOTE_OPERATION = 0x14,
        RETRY_EXCEEDED = 0x15,
        RNR_RETRY_EXCEEDED = 0x16,
        LOCAL_RDD_VIOLATION = 0x20,
        REMOTE_INVALID_RD_REQUEST = 0x21,
        REMOTE_ABORTED = 0x22,
        INVALID_EEC = 0x23,
        INVALID_EEC_STATE = 0x24,
    }
}
