// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Context memory (ICM), and the tables that protect (MPT) and translate (MTT) host memory.

layout! {
    /// One entry in the mailbox of MAP_FA, MAP_ICM_AUX or MAP_ICM. The input modifier counts them.
    pub struct Mapping[0x10] {
        /// MAP_ICM only.
        icm_address, with_icm_address: u64 = 0x00;
        /// The bus address, shifted right by 12. It must be aligned to the entry's size.
        frame, with_frame: u64 = 0x08[63:12];
        log_pages, with_log_pages: u8 = 0x0c[4:0];
    }

    /// A memory region or window.
    pub struct Mpt[0x40] {
        state, with_state: MptState = 0x00[31:28];
        /// Both drivers set this for every region.
        memory_io, with_memory_io: bool = 0x00[17];
        bind, with_bind: bool = 0x00[15];
        atomic, with_atomic: bool = 0x00[14];
        remote_write, with_remote_write: bool = 0x00[13];
        remote_read, with_remote_read: bool = 0x00[12];
        local_write, with_local_write: bool = 0x00[11];
        local_read, with_local_read: bool = 0x00[10];
        /// Addresses are bus addresses, and there is no MTT.
        physical, with_physical: bool = 0x00[9];
        /// Clear for a window.
        region, with_region: bool = 0x00[8];
        /// ConnectX: the QP that a type 2 window is bound through.
        qpn, with_qpn: u32 = 0x04[31:8];
        /// ConnectX: a type 2 window.
        bound_to_qp, with_bound_to_qp: bool = 0x04[7];
        /// InfiniHost: log2 of the page size, less 12.
        log_page_size, with_log_page_size: u8 = 0x04[4:0];
        /// The key in its table form: see [`key_to_index`].
        key, with_key: u32 = 0x08;
        /// ConnectX: fast registration may grant remote access.
        remote_access, with_remote_access: bool = 0x0c[28];
        /// ConnectX.
        fast_registration, with_fast_registration: bool = 0x0c[27];
        /// ConnectX.
        remote_invalidate, with_remote_invalidate: bool = 0x0c[25];
        /// ConnectX.
        local_invalidate, with_local_invalidate: bool = 0x0c[24];
        pd, with_pd: u32 = 0x0c[23:0];
        start, with_start: u64 = 0x10;
        length, with_length: u64 = 0x18;
        /// The region that a window is bound to.
        parent_key, with_parent_key: u32 = 0x20;
        window_count, with_window_count: u32 = 0x24;
        /// ConnectX: a byte offset into the MTT. InfiniHost: an address in context memory.
        mtt_address, with_mtt_address: u64 = 0x2c;
        /// ConnectX: the entries that fast registration may fill.
        mtt_entries, with_mtt_entries: u32 = 0x34;
        /// ConnectX: log2 of the page size.
        page_shift, with_page_shift: u32 = 0x38[20:0];
        /// ConnectX.
        first_byte_offset, with_first_byte_offset: u32 = 0x3c[20:0];
    }

    /// One page of a region or ring, and one entry of a fast-registration page list.
    pub struct Mtt[0x08] {
        /// The bus address, shifted right by 3.
        address_bits, with_address_bits: u64 = 0x00[63:3];
        present, with_present: bool = 0x04[0];
    }

    /// The start of the mailbox of WRITE_MTT. Entries follow; the input modifier counts them.
    pub struct WriteMtt[0x10] {
        /// Of the first entry, as in [`Mpt::mtt_address`].
        mtt_address, with_mtt_address: u64 = 0x00;
    }
}

impl Mtt {
    /// The entry for the page at bus address `address`.
    #[inline]
    pub const fn new(address: u64) -> Self {
        Self::zeroed()
            .with_address_bits(address >> 3)
            .with_present(true)
    }

    /// The bus address of the page.
    #[inline]
    pub const fn address(&self) -> u64 {
        self.address_bits() << 3
    }
}

codes! {
    /// Who owns an [`Mpt`].
    pub struct MptState(u8) {
        VALID = 0x0,
        /// The adapter's, and waiting for a fast registration or a bind.
        FREE = 0x3,
        /// In the mailbox of SW2HW_MPT, this asks for a valid entry.
        SOFTWARE = 0xf,
    }
}

/// The table form of a verbs key, whose low bits are its MPT index. Tavor uses keys as they are.
#[inline]
pub const fn key_to_index(key: u32) -> u32 {
    key.rotate_right(8)
}

/// The inverse of [`key_to_index`].
#[inline]
pub const fn index_to_key(index: u32) -> u32 {
    index.rotate_left(8)
}
