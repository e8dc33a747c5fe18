// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the QP contexts and addresses of all chips share.

layout! {
    /// The mailbox of a QP transition, and of QUERY_QP.
    pub struct QpMailbox[0x108] {
        optional, with_optional: OptionalParams = 0x00;
        context, with_context: QpContext = 0x08;
    }

    /// Which of a transition's optional attributes to apply.
    pub struct OptionalParams[0x04] {
        /// ConnectX.
        counter_index, with_counter_index: bool = 0x00[20];
        /// On ConnectX this covers the port and the service level.
        schedule_queue, with_schedule_queue: bool = 0x00[16];
        /// InfiniHost.
        primary_rnr_retry, with_primary_rnr_retry: bool = 0x00[15];
        ack_timeout, with_ack_timeout: bool = 0x00[14];
        /// On InfiniHost, that of the alternate path.
        rnr_retry, with_rnr_retry: bool = 0x00[13];
        retry_count, with_retry_count: bool = 0x00[12];
        /// InfiniHost.
        port, with_port: bool = 0x00[11];
        migration_state, with_migration_state: bool = 0x00[10];
        responder_depth, with_responder_depth: bool = 0x00[9];
        initiator_depth, with_initiator_depth: bool = 0x00[8];
        primary_path, with_primary_path: bool = 0x00[7];
        min_rnr_timer, with_min_rnr_timer: bool = 0x00[6];
        qkey, with_qkey: bool = 0x00[5];
        pkey_index, with_pkey_index: bool = 0x00[4];
        remote_write, with_remote_write: bool = 0x00[3];
        remote_atomic, with_remote_atomic: bool = 0x00[2];
        remote_read, with_remote_read: bool = 0x00[1];
        alternate_path, with_alternate_path: bool = 0x00[0];
    }

    /// A whole QP context, of which this type names the fields that all chips share.
    ///
    /// [`connectx::QpContext`](crate::connectx::QpContext) and
    /// [`infinihost::QpContext`](crate::infinihost::QpContext) name the rest of the same words.
    pub struct QpContext[0x100] {
        state, with_state: QpState = 0x00[31:28];
        service, with_service: Service = 0x00[23:16];
        migration_state, with_migration_state: MigrationState = 0x00[12:11];
        /// 1 for 256 bytes, up to 5 for 4096.
        mtu, with_mtu: u8 = 0x08[31:29];
        log_max_message, with_log_max_message: u8 = 0x08[28:24];
        /// Not on Tavor.
        log_rq_size, with_log_rq_size: u8 = 0x08[22:19];
        /// Not on Tavor: log2 of the stride, less 4.
        log_rq_stride, with_log_rq_stride: u8 = 0x08[18:16];
        /// Not on Tavor.
        log_sq_size, with_log_sq_size: u8 = 0x08[14:11];
        /// Not on Tavor: log2 of the stride, less 4.
        log_sq_stride, with_log_sq_stride: u8 = 0x08[10:8];
        /// The QP may use the reserved L_Key.
        reserved_lkey, with_reserved_lkey: bool = 0x08[4];
        uar, with_uar: u32 = 0x0c[23:0];
        qpn, with_qpn: u32 = 0x10[23:0];
        remote_qpn, with_remote_qpn: u32 = 0x14[23:0];
        log_ack_request_frequency, with_log_ack_request_frequency: u8 = 0x70[31:28];
        log_initiator_depth, with_log_initiator_depth: u8 = 0x70[23:21];
        retry_count, with_retry_count: u8 = 0x70[18:16];
        send_psn, with_send_psn: u32 = 0x78[23:0];
        send_cqn, with_send_cqn: u32 = 0x7c[23:0];
        last_acked_psn, with_last_acked_psn: u32 = 0x88[23:0];
        log_responder_depth, with_log_responder_depth: u8 = 0x90[23:21];
        remote_read, with_remote_read: bool = 0x90[15];
        remote_write, with_remote_write: bool = 0x90[14];
        remote_atomic, with_remote_atomic: bool = 0x90[13];
        /// Advertise no receive credits, as a QP on an SRQ must.
        no_receive_credits, with_no_receive_credits: bool = 0x90[4];
        min_rnr_timer, with_min_rnr_timer: u8 = 0x94[28:24];
        receive_psn, with_receive_psn: u32 = 0x94[23:0];
        receive_cqn, with_receive_cqn: u32 = 0x9c[23:0];
        qkey, with_qkey: u32 = 0xa8;
        has_srq, with_has_srq: bool = 0xac[24];
        srqn, with_srqn: u32 = 0xac[23:0];
        rq_counter, with_rq_counter: u16 = 0xb4[31:16];
        sq_counter, with_sq_counter: u16 = 0xb4[15:0];
    }

    /// The destination of a datagram. A connected QP's path starts with the same words.
    pub struct AddressVector[0x20] {
        /// ConnectX.
        force_loopback, with_force_loopback: bool = 0x00[31];
        /// Not in a ConnectX path.
        port, with_port: u8 = 0x00[25:24];
        /// Not in a path.
        pd, with_pd: u32 = 0x00[23:0];
        has_grh, with_has_grh: bool = 0x04[23];
        source_path_bits, with_source_path_bits: u8 = 0x04[22:16];
        dlid, with_dlid: u16 = 0x04[15:0];
        /// In an InfiniHost address vector, port 2's GIDs are numbered after port 1's.
        gid_index, with_gid_index: u8 = 0x08[22:16];
        /// InfiniHost, and not in a path: 3 allows datagrams of 2048 bytes.
        max_message, with_max_message: u8 = 0x08[13:12];
        /// Each family has its own encoding, in which 0 is the port's rate.
        static_rate, with_static_rate: u8 = 0x08[11:8];
        /// ConnectX: [`Self::static_rate`] with room for the rates above 120 Gb/s.
        wide_static_rate, with_wide_static_rate: u8 = 0x08[15:8];
        hop_limit, with_hop_limit: u8 = 0x08[7:0];
        /// Not in a ConnectX path.
        service_level, with_service_level: u8 = 0x0c[31:28];
        traffic_class, with_traffic_class: u8 = 0x0c[27:20];
        flow_label, with_flow_label: u32 = 0x0c[19:0];
        dgid, with_dgid: [u8; 16] = 0x10;
    }
}

codes! {
    /// The state of a QP.
    pub struct QpState(u8) {
        RESET = 0,
        INIT = 1,
        RTR = 2,
        RTS = 3,
        SQ_ERROR = 4,
        SQ_DRAINED = 5,
        ERROR = 6,
        SQ_DRAINING = 7,
    }

    /// The transport of a QP.
    pub struct Service(u8) {
        RC = 0,
        UC = 1,
        UD = 3,
        /// ConnectX.
        XRC = 6,
        /// QP0 and QP1: software builds the headers.
        MLX = 7,
    }

    /// The state of automatic path migration.
    pub struct MigrationState(u8) {
        ARMED = 0,
        REARM = 1,
        MIGRATED = 3,
    }
}

/// Log2 of the smallest stride, which the stride fields of contexts leave out.
pub const LOG_STRIDE_BASE: u8 = 4;
