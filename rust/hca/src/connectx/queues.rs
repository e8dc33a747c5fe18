// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The data path of ConnectX: work requests, completions and doorbells.

use crate::wqe::{AtomicSegment, SendFlags, SendOpcode, Syndrome};

/// Inline data may not cross a multiple of this many bytes, the adapter's unit of prefetch.
pub const PREFETCH_SIZE: usize = 64;
/// The first word of each prefetch unit that holds no request yet.
pub const STAMP: u32 = 0xffff_ffff;
/// The most pages in one fast registration.
pub const MAX_FAST_REGISTER_PAGES: usize = 511;
/// Queue counters in contexts, records and doorbells have these bits.
pub const COUNTER_MASK: u32 = 0xff_ffff;
/// The bits of the [`Clock`](super::Clock) that a completion holds.
pub const TIMESTAMP_MASK: u64 = (1 << 48) - 1;

layout! {
    /// The first segment of a send request.
    pub struct ControlSegment[0x10] {
        /// The parity of the lap. Writing it hands the request over.
        owner, with_owner: bool = 0x00[31];
        /// BlueFlame only: the send counter.
        blueflame_index, with_blueflame_index: u16 = 0x00[23:8];
        /// The LSO header passes 64 bytes.
        big_lso_header, with_big_lso_header: bool = 0x00[6];
        opcode, with_opcode: SendOpcode = 0x00[4:0];
        /// BlueFlame only.
        blueflame_qpn, with_blueflame_qpn: u32 = 0x04[31:8];
        /// Ethernet, and not with BlueFlame: the tag to insert.
        vlan_tag, with_vlan_tag: u16 = 0x04[31:16];
        /// Insert it as an 802.1ad tag.
        insert_svlan, with_insert_svlan: bool = 0x04[15];
        /// Insert it as an 802.1Q tag.
        insert_cvlan, with_insert_cvlan: bool = 0x04[14];
        /// QP1 of an Ethernet port: the priority with which to schedule the frame.
        priority, with_priority: u8 = 0x04[31:29];
        fence, with_fence: bool = 0x04[6];
        /// Of the whole request, in units of 16 bytes.
        size, with_size: u8 = 0x04[5:0];
        flags, with_flags: SendFlags = 0x08;
    }

    /// The operands of a masked compare-and-swap.
    pub struct MaskedAtomicSegment[0x20] {
        operands, with_operands: AtomicSegment = 0x00;
        swap_mask, with_swap_mask: u64 = 0x10;
        compare_mask, with_compare_mask: u64 = 0x18;
    }

    /// The body of a fast registration.
    pub struct FastRegisterSegment[0x30] {
        atomic, with_atomic: bool = 0x00[31];
        remote_write, with_remote_write: bool = 0x00[30];
        remote_read, with_remote_read: bool = 0x00[29];
        local_write, with_local_write: bool = 0x00[28];
        local_read, with_local_read: bool = 0x00[27];
        key, with_key: u32 = 0x04;
        /// The bus address of a 64-byte aligned list of [`Mtt`](crate::memory::Mtt) entries.
        page_list, with_page_list: u64 = 0x08;
        start, with_start: u64 = 0x10;
        length, with_length: u64 = 0x18;
        first_byte_offset, with_first_byte_offset: u32 = 0x20;
        page_shift, with_page_shift: u32 = 0x24;
    }

    /// The body of a local invalidation.
    pub struct InvalidateSegment[0x20] {
        key, with_key: u32 = 0x08;
    }

    /// Precedes the headers to repeat in each datagram. The next segment starts at a multiple of 16.
    pub struct LsoSegment[0x04] {
        segment_size, with_segment_size: u16 = 0x00[31:16];
        header_size, with_header_size: u16 = 0x00[15:0];
    }

    /// The first segment of a request on an SRQ.
    pub struct SrqLinkSegment[0x10] {
        next, with_next: u16 = 0x00[15:0];
    }

    /// A completion. In a 64-byte entry it is the second half.
    pub struct Cqe[0x20] {
        /// Ethernet: the frame came with an 802.1ad tag.
        has_svlan, with_has_svlan: bool = 0x00[30];
        /// Ethernet: the frame came with an 802.1Q tag, whether or not the QP has stripped it.
        has_cvlan, with_has_cvlan: bool = 0x00[29];
        qpn, with_qpn: u32 = 0x00[23:0];
        /// Immediate data, or the key that was invalidated.
        immediate, with_immediate: u32 = 0x04;
        /// Of a frame that came through an RSS QP.
        rss_hash, with_rss_hash: u32 = 0x04;
        /// Of a datagram without immediate data.
        pkey_index, with_pkey_index: u8 = 0x04[6:0];
        has_grh, with_has_grh: bool = 0x08[31];
        path_bits, with_path_bits: u8 = 0x08[30:24];
        /// On an XRC target, the number of the SRQ.
        source_qpn, with_source_qpn: u32 = 0x08[23:0];
        service_level, with_service_level: u8 = 0x0c[31:28];
        slid, with_slid: u16 = 0x0c[15:0];
        /// Ethernet, in a CQ without timestamps.
        vlan_tag, with_vlan_tag: u16 = 0x0c[31:16];
        /// RoCE, likewise. It takes the place of the source LID, and of the flags that follow.
        source_mac, with_source_mac: u64 = 0x0c[47:0];
        /// In a CQ with timestamps: bits 47:16 of the clock.
        timestamp_high, with_timestamp_high: u32 = 0x0c;
        ip_ok, with_ip_ok: bool = 0x10[28];
        udp, with_udp: bool = 0x10[27];
        tcp, with_tcp: bool = 0x10[26];
        ipv4_options, with_ipv4_options: bool = 0x10[25];
        ipv6, with_ipv6: bool = 0x10[24];
        ipv4_fragment, with_ipv4_fragment: bool = 0x10[23];
        ipv4, with_ipv4: bool = 0x10[22];
        /// Not 0 if the packet has IPv6 extension headers.
        ipv6_extensions, with_ipv6_extensions: u8 = 0x10[15:8];
        bad_fcs, with_bad_fcs: bool = 0x10[4];
        transport_checksum_ok, with_transport_checksum_ok: bool = 0x10[2];
        length, with_length: u32 = 0x14;
        /// The request's counter, or on an SRQ its slot.
        wqe_index, with_wqe_index: u16 = 0x18[31:16];
        /// All ones if the TCP or UDP checksum is right. See also
        /// [`ChecksumMode`](super::ChecksumMode).
        checksum, with_checksum: u16 = 0x18[15:0];
        /// With [`CqeOpcode::ERROR`].
        vendor_syndrome, with_vendor_syndrome: u8 = 0x18[15:8];
        /// With [`CqeOpcode::ERROR`].
        syndrome, with_syndrome: Syndrome = 0x18[7:0];
        /// In a CQ with timestamps.
        timestamp_low, with_timestamp_low: u16 = 0x1c[23:8];
        /// The parity of the lap.
        owner, with_owner: bool = 0x1c[7];
        is_send, with_is_send: bool = 0x1c[6];
        opcode, with_opcode: CqeOpcode = 0x1c[4:0];
        /// Of a send that succeeded.
        send_opcode, with_send_opcode: SendOpcode = 0x1c[4:0];
    }

    /// Tells the adapter to look at a send queue.
    pub struct SendDoorbell[0x04] {
        qpn, with_qpn: u32 = 0x00[31:8];
    }

    /// Arms a CQ.
    pub struct CqDoorbell[0x08] {
        /// Starts at 1, and counts the completion events received.
        sequence, with_sequence: u8 = 0x00[29:28];
        command, with_command: ArmCommand = 0x00[26:24];
        cqn, with_cqn: u32 = 0x00[23:0];
        consumer_index, with_consumer_index: u32 = 0x04[23:0];
    }

    /// Acknowledges events.
    pub struct EqDoorbell[0x04] {
        arm, with_arm: bool = 0x00[31];
        consumer_index, with_consumer_index: u32 = 0x00[23:0];
    }

    /// The doorbell record of a CQ, in host memory.
    pub struct CqRecord[0x08] {
        consumer_index, with_consumer_index: u32 = 0x00[23:0];
        arm_sequence, with_arm_sequence: u8 = 0x04[29:28];
        arm_command, with_arm_command: ArmCommand = 0x04[26:24];
        arm_index, with_arm_index: u32 = 0x04[23:0];
    }

    /// The doorbell record of a receive queue or SRQ, in host memory.
    pub struct ReceiveRecord[0x04] {
        /// Requests ever posted.
        counter, with_counter: u16 = 0x00[15:0];
    }
}

impl Cqe {
    /// The clock's low 48 bits, in a CQ with timestamps.
    #[inline]
    pub const fn timestamp(&self) -> u64 {
        // When the low part has just wrapped to 0, its carry has not reached the high part yet.
        let low = self.timestamp_low();
        let high = self.timestamp_high().wrapping_add((low == 0) as u32);
        ((high as u64) << 16) | low as u64
    }
}

codes! {
    /// What a completion reports, unless it is that of a send that succeeded.
    pub struct CqeOpcode(u8) {
        WRITE_IMMEDIATE = 0x00,
        SEND = 0x01,
        SEND_IMMEDIATE = 0x02,
        SEND_INVALIDATE = 0x03,
        /// The last entry of a ring that a resize replaced.
        RESIZE = 0x16,
        ERROR = 0x1e,
    }

    /// Which completion raises the next event. Arbel uses the same codes.
    pub struct ArmCommand(u8) {
        SOLICITED = 1,
        NEXT = 2,
    }
}
