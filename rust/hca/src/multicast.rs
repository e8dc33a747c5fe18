// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The multicast group table: a hash table, followed by entries for its overflow chains.

layout! {
    /// The start of a table entry. [`Member`]s fill the rest.
    pub struct Group[0x20] {
        /// The next entry with this hash, or 0.
        next, with_next: u32 = 0x00[31:6];
        /// ConnectX: 0 for InfiniBand.
        protocol, with_protocol: u8 = 0x04[31:30];
        /// ConnectX: 0 in an unused entry.
        member_count, with_member_count: u32 = 0x04[23:0];
        /// InfiniHost: zero in an unused entry.
        gid, with_gid: [u8; 16] = 0x10;
    }

    /// A QP attached to a group.
    pub struct Member[0x04] {
        /// InfiniHost: the first member without it ends the list.
        valid, with_valid: bool = 0x00[31];
        /// ConnectX: the QP does not receive what it sent.
        block_loopback, with_block_loopback: bool = 0x00[30];
        qpn, with_qpn: u32 = 0x00[23:0];
    }

    /// The input of MGID_HASH, whose immediate result is an index in its low 16 bits.
    pub struct GroupHash[0x10] {
        gid, with_gid: [u8; 16] = 0x00;
    }
}
