// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The headers of InfiniBand and RoCE packets, which software builds itself for QP0 and QP1.

/// The LID that any port accepts, used by directed routes.
pub const PERMISSIVE_LID: u16 = 0xffff;
/// The lowest multicast LID.
pub const FIRST_MULTICAST_LID: u16 = 0xc000;
/// The destination QP of a multicast packet.
pub const MULTICAST_QPN: u32 = 0xff_ffff;
/// The virtual lane of subnet management packets.
pub const MANAGEMENT_VL: u8 = 15;
/// The Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;
/// In a request's Q_Key: use the QP's own instead.
pub const USE_OWN_QKEY: u32 = 1 << 31;
/// Bytes in the invariant CRC that ends a packet.
pub const ICRC_SIZE: usize = 4;
/// [`Lrh::next_header`]: a [`Bth`] follows.
pub const NEXT_IS_BTH: u8 = 2;
/// [`Lrh::next_header`]: a [`Grh`] follows.
pub const NEXT_IS_GRH: u8 = 3;
/// [`Grh::version`].
pub const GRH_VERSION: u8 = 6;
/// [`Grh::next_header`]: a [`Bth`] follows.
pub const GRH_NEXT_IS_BTH: u8 = 0x1b;
/// [`Bth::opcode`] of a datagram.
pub const UD_SEND: u8 = 0x64;
/// [`Bth::opcode`] of a datagram with a word of immediate data after its [`Deth`].
pub const UD_SEND_IMMEDIATE: u8 = 0x65;
/// The UDP port to which RoCE v2 is sent.
pub const ROCE_V2_PORT: u16 = 4791;

layout! {
    /// The local route header.
    pub struct Lrh[0x08] {
        virtual_lane, with_virtual_lane: u8 = 0x00[31:28];
        service_level, with_service_level: u8 = 0x00[23:20];
        next_header, with_next_header: u8 = 0x00[17:16];
        dlid, with_dlid: u16 = 0x00[15:0];
        /// From this header to the invariant CRC, both included.
        packet_words, with_packet_words: u16 = 0x04[26:16];
        slid, with_slid: u16 = 0x04[15:0];
    }

    /// The global route header.
    pub struct Grh[0x28] {
        version, with_version: u8 = 0x00[31:28];
        traffic_class, with_traffic_class: u8 = 0x00[27:20];
        flow_label, with_flow_label: u32 = 0x00[19:0];
        /// Bytes after this header, the invariant CRC included.
        payload_length, with_payload_length: u16 = 0x04[31:16];
        next_header, with_next_header: u8 = 0x04[15:8];
        hop_limit, with_hop_limit: u8 = 0x04[7:0];
        sgid, with_sgid: [u8; 16] = 0x08;
        dgid, with_dgid: [u8; 16] = 0x18;
    }

    /// What RoCE v2 has in place of a GRH between IPv4 addresses.
    pub struct Ipv4Header[0x14] {
        version, with_version: u8 = 0x00[31:28];
        header_words, with_header_words: u8 = 0x00[27:24];
        type_of_service, with_type_of_service: u8 = 0x00[23:16];
        total_length, with_total_length: u16 = 0x00[15:0];
        dont_fragment, with_dont_fragment: bool = 0x04[14];
        time_to_live, with_time_to_live: u8 = 0x08[31:24];
        protocol, with_protocol: u8 = 0x08[23:16];
        checksum, with_checksum: u16 = 0x08[15:0];
        source, with_source: u32 = 0x0c;
        destination, with_destination: u32 = 0x10;
    }

    /// What follows the IP header in RoCE v2. It has no checksum, since the ICRC covers as much.
    pub struct UdpHeader[0x08] {
        source_port, with_source_port: u16 = 0x00[31:16];
        destination_port, with_destination_port: u16 = 0x00[15:0];
        /// From this header to the invariant CRC, both included.
        length, with_length: u16 = 0x04[31:16];
    }

    /// The base transport header.
    pub struct Bth[0x0c] {
        opcode, with_opcode: u8 = 0x00[31:24];
        solicited, with_solicited: bool = 0x00[23];
        migrated, with_migrated: bool = 0x00[22];
        pad_count, with_pad_count: u8 = 0x00[21:20];
        pkey, with_pkey: u16 = 0x00[15:0];
        qpn, with_qpn: u32 = 0x04[23:0];
        ack_request, with_ack_request: bool = 0x08[31];
        psn, with_psn: u32 = 0x08[23:0];
    }

    /// The datagram extended transport header.
    pub struct Deth[0x08] {
        qkey, with_qkey: u32 = 0x00;
        source_qpn, with_source_qpn: u32 = 0x04[23:0];
    }
}
