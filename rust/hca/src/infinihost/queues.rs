// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path of InfiniHost: work requests, completions and doorbells.

pub use crate::connectx::ArmCommand;
use crate::wqe::{SendFlags, SendOpcode, Syndrome};

/// Requests are aligned to this many bytes, and links leave the bits below it out.
pub const LINK_SHIFT: u32 = 6;
/// The most requests that one [`ReceiveDoorbell`] announces.
pub const MAX_RECEIVES_PER_DOORBELL: usize = 256;
/// The most requests that one [`ArbelSendDoorbell`] announces.
pub const MAX_SENDS_PER_DOORBELL: usize = 255;

layout! {
    /// Describes the request that follows in a chain. Write its second word last.
    pub struct Link[0x08] {
        /// The lower half of the address, shifted right by [`LINK_SHIFT`].
        address, with_address: u32 = 0x00[31:6];
        /// On a Tavor receive queue and on any SRQ, 1.
        opcode, with_opcode: SendOpcode = 0x00[4:0];
        /// The request was announced by a doorbell of its own.
        doorbell, with_doorbell: bool = 0x04[7];
        fence, with_fence: bool = 0x04[6];
        /// In units of 16 bytes, or 0 at the end of the chain.
        size, with_size: u8 = 0x04[5:0];
    }

    /// The first segment of every request.
    pub struct NextSegment[0x10] {
        next, with_next: Link = 0x00;
        /// These are about this request, not the next.
        flags, with_flags: SendFlags = 0x08;
    }

    /// The destination of a datagram on Tavor.
    pub struct TavorDatagramSegment[0x30] {
        key, with_key: u32 = 0x04;
        /// Of an [`AddressVector`](crate::qp::AddressVector), in host memory or DDR.
        address, with_address: u64 = 0x08;
        qpn, with_qpn: u32 = 0x20[23:0];
        qkey, with_qkey: u32 = 0x24;
    }

    /// A completion.
    pub struct Cqe[0x20] {
        qpn, with_qpn: u32 = 0x00[23:0];
        checksum_high, with_checksum_high: u8 = 0x04[31:24];
        checksum_low, with_checksum_low: u8 = 0x08[31:24];
        source_qpn, with_source_qpn: u32 = 0x08[23:0];
        service_level, with_service_level: u8 = 0x0c[31:28];
        ip_ok, with_ip_ok: bool = 0x0c[24];
        has_grh, with_has_grh: bool = 0x0c[23];
        path_bits, with_path_bits: u8 = 0x0c[22:16];
        slid, with_slid: u16 = 0x0c[15:0];
        immediate, with_immediate: u32 = 0x10;
        /// Of a datagram without immediate data.
        pkey_index, with_pkey_index: u16 = 0x10[31:16];
        /// In an error.
        syndrome, with_syndrome: Syndrome = 0x10[31:24];
        /// In an error.
        vendor_syndrome, with_vendor_syndrome: u8 = 0x10[23:16];
        /// In a Tavor error: how many links with [`Link::doorbell`] software must flush across.
        doorbell_count, with_doorbell_count: u16 = 0x10[15:0];
        length, with_length: u32 = 0x14;
        /// The lower half of the request's address, with its size in the bits below [`LINK_SHIFT`].
        wqe, with_wqe: u32 = 0x18;
        opcode, with_opcode: CqeOpcode = 0x1c[31:24];
        /// Of a send that succeeded.
        send_opcode, with_send_opcode: SendOpcode = 0x1c[31:24];
        /// Of a receive that succeeded: the opcode of the last packet, without its transport.
        receive_opcode, with_receive_opcode: CqeOpcode = 0x1c[28:24];
        /// Not in an error.
        is_send, with_is_send: bool = 0x1c[23];
        /// Set while the slot is the adapter's.
        owner, with_owner: bool = 0x1c[7];
    }

    /// Announces a chain of send requests on Tavor, by describing the first.
    pub struct TavorSendDoorbell[0x08] {
        /// As in [`Link::address`].
        address, with_address: u32 = 0x00[31:6];
        fence, with_fence: bool = 0x00[5];
        opcode, with_opcode: SendOpcode = 0x00[4:0];
        qpn, with_qpn: u32 = 0x04[31:8];
        size, with_size: u8 = 0x04[5:0];
    }

    /// Announces send requests on Arbel, and describes the first.
    pub struct ArbelSendDoorbell[0x08] {
        count, with_count: u8 = 0x00[31:24];
        /// The counter of the first request.
        counter, with_counter: u16 = 0x00[23:8];
        fence, with_fence: bool = 0x00[5];
        opcode, with_opcode: SendOpcode = 0x00[4:0];
        qpn, with_qpn: u32 = 0x04[31:8];
        size, with_size: u8 = 0x04[5:0];
    }

    /// Announces receive requests on Tavor.
    pub struct ReceiveDoorbell[0x08] {
        /// Of the first request, as in [`Link::address`].
        address, with_address: u32 = 0x00[31:6];
        /// Of the first request, or 0 for an SRQ.
        size, with_size: u8 = 0x00[5:0];
        /// The QP or SRQ.
        queue, with_queue: u32 = 0x04[31:8];
        /// 0 means 256.
        count, with_count: u8 = 0x04[7:0];
    }

    /// Acknowledges completions on Tavor, or arms the CQ.
    pub struct TavorCqDoorbell[0x08] {
        command, with_command: CqCommand = 0x00[27:24];
        cqn, with_cqn: u32 = 0x00[23:0];
        parameter, with_parameter: u32 = 0x04;
    }

    /// Arms a CQ on Arbel.
    pub struct ArbelCqDoorbell[0x08] {
        /// Starts at 1, and counts the completion events received.
        sequence, with_sequence: u8 = 0x00[29:28];
        command, with_command: ArmCommand = 0x00[26:24];
        cqn, with_cqn: u32 = 0x00[23:0];
        consumer_index, with_consumer_index: u32 = 0x04;
    }

    /// Controls an EQ on Tavor.
    pub struct EqDoorbell[0x08] {
        command, with_command: EqCommand = 0x00[27:24];
        eqn, with_eqn: u8 = 0x00[5:0];
        parameter, with_parameter: u32 = 0x04;
    }

    /// An Arbel doorbell record, in host memory that is mapped into its UAR's context.
    pub struct Record[0x08] {
        /// A CQ's consumer index, or in 16 bits the requests ever posted.
        counter, with_counter: u32 = 0x00;
        /// The CQ, QP or SRQ.
        queue, with_queue: u32 = 0x04[31:8];
        kind, with_kind: RecordKind = 0x04[7:5];
        arm_sequence, with_arm_sequence: u8 = 0x04[4:3];
        arm_command, with_arm_command: ArmCommand = 0x04[2:0];
    }
}

codes! {
    /// What a completion reports, unless it is that of a send that succeeded.
    pub struct CqeOpcode(u8) {
        SEND_LAST = 0x02,
        SEND_LAST_IMMEDIATE = 0x03,
        SEND_ONLY = 0x04,
        SEND_ONLY_IMMEDIATE = 0x05,
        WRITE_LAST_IMMEDIATE = 0x09,
        WRITE_ONLY_IMMEDIATE = 0x0b,
        RECEIVE_ERROR = 0xfe,
        SEND_ERROR = 0xff,
    }

    /// What a [`TavorCqDoorbell`] does.
    pub struct CqCommand(u8) {
        /// The parameter is the number of entries consumed, less one.
        ADVANCE = 1,
        /// The parameter is all ones.
        ARM_NEXT = 2,
        /// The parameter is all ones.
        ARM_SOLICITED = 3,
        SET_CONSUMER_INDEX = 4,
    }

    /// What an [`EqDoorbell`] does.
    pub struct EqCommand(u8) {
        ADVANCE = 1,
        ARM = 2,
        /// The parameter is a CQ whose completion event software has seen.
        DISARM_CQ = 3,
        /// The parameter is taken modulo the size of the ring.
        SET_CONSUMER_INDEX = 4,
        ALWAYS_ARM = 5,
    }

    /// What a [`Record`] is for. Arm and send records fill a UAR's context from its start, and the
    /// others from its end.
    pub struct RecordKind(u8) {
        UNUSED = 0,
        CQ_CONSUMER = 1,
        CQ_ARM = 2,
        SEND_QUEUE = 3,
        RECEIVE_QUEUE = 4,
        SRQ = 5,
        GROUP_SEPARATOR = 7,
    }
}
