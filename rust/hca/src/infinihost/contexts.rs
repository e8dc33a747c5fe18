// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The contexts of InfiniHost queues, whose rings are reached through an L_Key.

use crate::qp::{AddressVector, QpContext as SharedQpContext};

/// [`EqContext::state`] of a Tavor EQ that interrupts at its next event.
pub const TAVOR_EQ_ARMED: u8 = 1;
/// The same on Arbel.
pub const ARBEL_EQ_ARMED: u8 = 9;
/// [`EqContext::interrupt`] of MSI-X vector 0.
pub const FIRST_MSIX_INTERRUPT: u8 = 128;
/// Bytes of responder resources for one read or atomic.
pub const RESPONDER_ENTRY_SIZE: usize = 32;

layout! {
    /// The output of QUERY_DDR and ENABLE_LAM: the card's own memory.
    pub struct Ddr[0x100] {
        start, with_start: u64 = 0x00;
        /// The address of the last byte.
        end, with_end: u64 = 0x08;
        hidden, with_hidden: bool = 0x10[4];
        ecc_mode, with_ecc_mode: u8 = 0x10[1:0];
    }

    /// An event queue.
    pub struct EqContext[0x40] {
        status, with_status: u8 = 0x00[31:28];
        hardware_owned, with_hardware_owned: bool = 0x00[24];
        /// The ring is reached through [`Self::key`].
        translated, with_translated: bool = 0x00[18];
        state, with_state: u8 = 0x00[11:8];
        start, with_start: u64 = 0x04;
        log_size, with_log_size: u8 = 0x0c[28:24];
        /// Tavor.
        uar, with_uar: u32 = 0x0c[23:0];
        tavor_pd, with_tavor_pd: u32 = 0x10[23:0];
        /// The INTA pin, or a vector counted from [`FIRST_MSIX_INTERRUPT`].
        interrupt, with_interrupt: u8 = 0x14[7:0];
        arbel_pd, with_arbel_pd: u32 = 0x18[23:0];
        key, with_key: u32 = 0x1c;
        consumer_index, with_consumer_index: u32 = 0x28;
        producer_index, with_producer_index: u32 = 0x2c;
    }

    /// A completion queue. A resize takes the start, the size and the key.
    pub struct CqContext[0x40] {
        status, with_status: u8 = 0x00[31:28];
        /// The ring is reached through [`Self::key`].
        translated, with_translated: bool = 0x00[18];
        ignore_overrun, with_ignore_overrun: bool = 0x00[17];
        state, with_state: u8 = 0x00[11:8];
        start, with_start: u64 = 0x04;
        log_size, with_log_size: u8 = 0x0c[28:24];
        uar, with_uar: u32 = 0x0c[23:0];
        /// Tavor.
        error_eqn, with_error_eqn: u8 = 0x10[7:0];
        eqn, with_eqn: u8 = 0x14[7:0];
        pd, with_pd: u32 = 0x18[23:0];
        key, with_key: u32 = 0x1c;
        consumer_index, with_consumer_index: u32 = 0x28;
        producer_index, with_producer_index: u32 = 0x2c;
        cqn, with_cqn: u32 = 0x30[23:0];
        /// Arbel: an index among the UAR's [`Record`](super::Record)s.
        consumer_record, with_consumer_record: u32 = 0x34;
        /// Arbel: likewise.
        arm_record, with_arm_record: u32 = 0x38;
    }

    /// A shared receive queue on Tavor. It has no size: requests are chained by address.
    pub struct TavorSrqContext[0x20] {
        /// The upper half of every request's address.
        wqe_base, with_wqe_base: u32 = 0x00;
        /// In units of 16 bytes.
        stride, with_stride: u8 = 0x04[5:0];
        state, with_state: u8 = 0x08[31:28];
        pd, with_pd: u32 = 0x08[23:0];
        key, with_key: u32 = 0x0c;
        uar, with_uar: u32 = 0x10[23:0];
        limit, with_limit: u16 = 0x14[31:16];
        posted, with_posted: u16 = 0x14[15:0];
    }

    /// A shared receive queue on Arbel.
    pub struct ArbelSrqContext[0x30] {
        state, with_state: u8 = 0x00[31:28];
        log_size, with_log_size: u8 = 0x00[27:24];
        srqn, with_srqn: u32 = 0x00[23:0];
        key, with_key: u32 = 0x04;
        /// An index among the UAR's [`Record`](super::Record)s.
        record, with_record: u32 = 0x08;
        /// Log2 of the stride, less 4.
        log_stride, with_log_stride: u8 = 0x0c[31:29];
        uar, with_uar: u32 = 0x0c[23:0];
        wqe_base, with_wqe_base: u64 = 0x10;
        eqn, with_eqn: u8 = 0x18[31:24];
        pd, with_pd: u32 = 0x18[23:0];
        limit, with_limit: u16 = 0x1c[31:16];
        posted, with_posted: u16 = 0x1c[15:0];
        counter, with_counter: u16 = 0x20[15:0];
    }

    /// The path of a QP.
    pub struct Path[0x20] {
        /// It spans the whole path, so set it first.
        address, with_address: AddressVector = 0x00;
        pkey_index, with_pkey_index: u8 = 0x00[6:0];
        rnr_retry, with_rnr_retry: u8 = 0x04[31:29];
        ack_timeout, with_ack_timeout: u8 = 0x08[31:27];
    }

    /// A queue pair.
    pub struct QpContext[0x100] {
        /// It spans the whole context: set it first, and get it to fill a mailbox.
        shared, with_shared: SharedQpContext = 0x00;
        /// Drivers always set it.
        descriptor_events, with_descriptor_events: bool = 0x00[8];
        tavor_schedule_queue, with_tavor_schedule_queue: u8 = 0x04[3:0];
        arbel_schedule_queue, with_arbel_schedule_queue: u8 = 0x08[3:0];
        primary_path, with_primary_path: Path = 0x20;
        alternate_path, with_alternate_path: Path = 0x40;
        pd, with_pd: u32 = 0x64[23:0];
        /// The upper half of every request's address.
        wqe_base, with_wqe_base: u32 = 0x68;
        wqe_key, with_wqe_key: u32 = 0x6c;
        flight_limit, with_flight_limit: u8 = 0x70[27:24];
        may_read, with_may_read: bool = 0x70[15];
        may_write, with_may_write: bool = 0x70[14];
        may_use_atomics, with_may_use_atomics: bool = 0x70[13];
        signal_all_sends, with_signal_all_sends: bool = 0x70[3];
        /// Arbel: the lower half of the send queue's address.
        sq_start, with_sq_start: u32 = 0x80;
        /// Arbel: an index among the UAR's [`Record`](super::Record)s.
        sq_record, with_sq_record: u32 = 0x84;
        signal_all_receives, with_signal_all_receives: bool = 0x90[3];
        /// The lower half of the address of this QP's responder resources.
        responder_address, with_responder_address: u32 = 0x98;
        /// Arbel: the lower half of the receive queue's address.
        rq_start, with_rq_start: u32 = 0xa0;
        /// Arbel: an index among the UAR's [`Record`](super::Record)s.
        rq_record, with_rq_record: u32 = 0xa4;
    }
}
