// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The contexts of ConnectX queues.

use crate::qp::{AddressVector, QpContext as SharedQpContext};

/// [`EqContext::state`] of an EQ that interrupts at its next event.
pub const EQ_ARMED: u8 = 9;
/// [`Path::schedule_queue`] of QP0.
pub const QP0_SCHEDULE_QUEUE: u8 = 0x3f;
/// [`Path::schedule_queue`] of other QPs, before the port and service level are set.
pub const DEFAULT_SCHEDULE_QUEUE: u8 = 0x83;
/// What to add to a verbs rate to get a static rate.
pub const STATIC_RATE_OFFSET: u8 = 5;
/// [`Path::link_type`] of a QP that sends and receives Ethernet frames, with the MLX service.
pub const LINK_TYPE_ETHERNET: u8 = 1;

layout! {
    /// The pages of a ring.
    pub struct RingPages[0x08] {
        /// Log2 of the page size, less 12.
        log_page_size, with_log_page_size: u8 = 0x00[29:24];
        /// A byte offset into the MTT.
        mtt_offset, with_mtt_offset: u64 = 0x00[39:0];
    }

    /// An event queue.
    pub struct EqContext[0x40] {
        status, with_status: u8 = 0x00[31:28];
        state, with_state: u8 = 0x00[11:8];
        /// In units of 32 bytes.
        page_offset, with_page_offset: u8 = 0x08[11:5];
        log_size, with_log_size: u8 = 0x0c[28:24];
        /// The MSI-X vector.
        vector, with_vector: u16 = 0x14[9:0];
        pages, with_pages: RingPages = 0x18;
        consumer_index, with_consumer_index: u32 = 0x28[23:0];
        producer_index, with_producer_index: u32 = 0x2c[23:0];
    }

    /// A completion queue. A resize takes the size and the pages, and moderation its two fields.
    pub struct CqContext[0x40] {
        status, with_status: u8 = 0x00[31:28];
        timestamps, with_timestamps: bool = 0x00[19];
        collapsed, with_collapsed: bool = 0x00[18];
        ignore_overrun, with_ignore_overrun: bool = 0x00[17];
        state, with_state: u8 = 0x00[11:8];
        /// In units of 32 bytes.
        page_offset, with_page_offset: u8 = 0x08[11:5];
        log_size, with_log_size: u8 = 0x0c[28:24];
        uar, with_uar: u32 = 0x0c[23:0];
        /// In microseconds.
        moderation_period, with_moderation_period: u16 = 0x10[31:16];
        moderation_count, with_moderation_count: u16 = 0x10[15:0];
        eqn, with_eqn: u8 = 0x14[7:0];
        pages, with_pages: RingPages = 0x18;
        consumer_index, with_consumer_index: u32 = 0x28[23:0];
        producer_index, with_producer_index: u32 = 0x2c[23:0];
        /// The bus address of the [`CqRecord`](super::CqRecord).
        record, with_record: u64 = 0x38;
    }

    /// A shared receive queue. RESIZE_SRQ takes the size, the page offset and the pages.
    pub struct SrqContext[0x30] {
        state, with_state: u8 = 0x00[31:28];
        log_size, with_log_size: u8 = 0x00[27:24];
        srqn, with_srqn: u32 = 0x00[23:0];
        /// Log2 of the stride, less 4.
        log_stride, with_log_stride: u8 = 0x04[26:24];
        xrcd, with_xrcd: u16 = 0x04[15:0];
        /// In units of 64 bytes.
        page_offset, with_page_offset: u8 = 0x08[31:26];
        /// XRC only.
        cqn, with_cqn: u32 = 0x08[23:0];
        pages, with_pages: RingPages = 0x10;
        pd, with_pd: u32 = 0x18[23:0];
        limit, with_limit: u16 = 0x1c[31:16];
        posted, with_posted: u16 = 0x1c[15:0];
        counter, with_counter: u16 = 0x20[15:0];
        /// The bus address of the [`ReceiveRecord`](super::ReceiveRecord).
        record, with_record: u64 = 0x28;
    }

    /// The path of a QP.
    pub struct Path[0x2c] {
        /// It overlaps the next three fields, so set it first.
        address, with_address: AddressVector = 0x00;
        pkey_index, with_pkey_index: u8 = 0x00[6:0];
        counter_index, with_counter_index: u8 = 0x04[31:24];
        ack_timeout, with_ack_timeout: u8 = 0x08[31:27];
        /// 0 for InfiniBand, or [`LINK_TYPE_ETHERNET`].
        link_type, with_link_type: u8 = 0x08[26:24];
        /// It overlaps the next two fields, so set it first.
        schedule_queue, with_schedule_queue: u8 = 0x20[31:24];
        second_port, with_second_port: bool = 0x20[30];
        service_level, with_service_level: u8 = 0x20[29:26];
    }

    /// A queue pair. The queue with the larger stride lies first, and on a tie the send queue.
    pub struct QpContext[0x100] {
        /// It spans the whole context: set it first, and get it to fill a mailbox.
        shared, with_shared: SharedQpContext = 0x00;
        /// The context is an [`RssContext`](super::RssContext).
        rss, with_rss: bool = 0x00[13];
        pd, with_pd: u32 = 0x04[23:0];
        no_prefetch, with_no_prefetch: bool = 0x08[15];
        primary_path, with_primary_path: Path = 0x18;
        alternate_path, with_alternate_path: Path = 0x44;
        rnr_retry, with_rnr_retry: u8 = 0x70[15:13];
        fast_registration, with_fast_registration: bool = 0x70[11];
        xrcd, with_xrcd: u16 = 0x98[15:0];
        /// The bus address of the [`ReceiveRecord`](super::ReceiveRecord).
        record, with_record: u64 = 0xa0;
        /// Ethernet: leave VLAN tags in received frames.
        keep_vlan, with_keep_vlan: bool = 0xc0[30];
        /// Ethernet: leave the FCS on received frames.
        keep_fcs, with_keep_fcs: bool = 0xc0[29];
        inline_receive, with_inline_receive: bool = 0xc0[25];
        /// In units of 64 bytes.
        page_offset, with_page_offset: u8 = 0xc0[11:6];
        pages, with_pages: RingPages = 0xc8;
    }
}
