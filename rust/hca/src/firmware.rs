// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Mailboxes that start the adapter and its ports.
//!
//! The families share most of each one. A field that only some chips have says which; "Arbel" means
//! any mem-free InfiniHost.

layout! {
    /// The output of QUERY_FW.
    pub struct QueryFw[0x100] {
        /// Arbel and ConnectX: pages to give with MAP_FA.
        pages, with_pages: u16 = 0x00[31:16];
        major, with_major: u16 = 0x00[15:0];
        subminor, with_subminor: u16 = 0x04[31:16];
        minor, with_minor: u16 = 0x04[15:0];
        /// ConnectX: 2, or 3 with QUERY_PORT.
        interface_revision, with_interface_revision: u16 = 0x08[15:0];
        log_max_commands, with_log_max_commands: u8 = 0x0c[7:0];
        /// Tavor: where firmware starts in DDR.
        ddr_start, with_ddr_start: u64 = 0x20;
        /// Tavor: where firmware ends in DDR.
        ddr_end, with_ddr_end: u64 = 0x28;
        /// ConnectX: an offset in a BAR. Arbel: to be masked by the size of the control BAR.
        clear_interrupt, with_clear_interrupt: u64 = 0x20;
        /// ConnectX: half the BAR's number.
        clear_interrupt_bar, with_clear_interrupt_bar: u8 = 0x28[31:30];
        /// ConnectX: an offset in a BAR. InfiniHost: to be masked by the size of the control BAR.
        error_buffer, with_error_buffer: u64 = 0x30;
        error_buffer_words, with_error_buffer_words: u32 = 0x38;
        /// ConnectX: half the BAR's number.
        error_buffer_bar, with_error_buffer_bar: u8 = 0x3c[31:30];
        /// Arbel: to be masked by the size of the control BAR.
        eq_arm, with_eq_arm: u64 = 0x40;
        /// Arbel: to be masked by the size of the control BAR.
        eq_consumer_indices, with_eq_consumer_indices: u64 = 0x48;
        /// ConnectX: an offset in a BAR.
        clock, with_clock: u64 = 0x50;
        /// ConnectX: half the BAR's number.
        clock_bar, with_clock_bar: u8 = 0x58[31:30];
    }

    /// The output of QUERY_DEV_CAP, which InfiniHost calls QUERY_DEV_LIM.
    pub struct DeviceCaps[0x100] {
        log_max_srq_size, with_log_max_srq_size: u8 = 0x10[31:24];
        log_max_qp_size, with_log_max_qp_size: u8 = 0x10[23:16];
        log_reserved_qps, with_log_reserved_qps: u8 = 0x10[11:8];
        log_max_qps, with_log_max_qps: u8 = 0x10[4:0];
        log_reserved_srqs, with_log_reserved_srqs: u8 = 0x14[31:28];
        log_max_srqs, with_log_max_srqs: u8 = 0x14[20:16];
        log_max_cq_size, with_log_max_cq_size: u8 = 0x18[23:16];
        log_reserved_cqs, with_log_reserved_cqs: u8 = 0x18[11:8];
        log_max_cqs, with_log_max_cqs: u8 = 0x18[4:0];
        log_max_mpts, with_log_max_mpts: u8 = 0x1c[21:16];
        log_reserved_eqs, with_log_reserved_eqs: u8 = 0x1c[11:8];
        log_max_eqs, with_log_max_eqs: u8 = 0x1c[3:0];
        /// In entries, but on Tavor in segments.
        log_reserved_mtts, with_log_reserved_mtts: u8 = 0x20[31:28];
        log_max_region_size, with_log_max_region_size: u8 = 0x20[23:16];
        log_reserved_mpts, with_log_reserved_mpts: u8 = 0x20[11:8];
        log_max_mtt_segments, with_log_max_mtt_segments: u8 = 0x20[5:0];
        /// ConnectX: the EQs of all functions together. Unless it is 0, firmware has QUERY_FUNC.
        system_eqs, with_system_eqs: u16 = 0x24[11:0];
        /// Tavor.
        log_max_address_vectors, with_log_max_address_vectors: u8 = 0x24[5:0];
        /// Reads and atomics in flight from one QP.
        log_max_initiator_depth, with_log_max_initiator_depth: u8 = 0x28[21:16];
        /// Reads and atomics in flight to one QP.
        log_max_responder_depth, with_log_max_responder_depth: u8 = 0x28[5:0];
        /// ConnectX: 0 without large send offload.
        log_max_lso_size, with_log_max_lso_size: u8 = 0x2c[20:16];
        /// ConnectX.
        rss_xor, with_rss_xor: bool = 0x2c[13];
        /// ConnectX.
        rss_toeplitz, with_rss_toeplitz: bool = 0x2c[12];
        /// ConnectX: log2 of the QPs that one RSS QP can spread frames over.
        log_max_rss_qps, with_log_max_rss_qps: u8 = 0x2c[11:8];
        log_max_responder_total, with_log_max_responder_total: u8 = 0x2c[5:0];
        resize_srq, with_resize_srq: bool = 0x30[0];
        /// ConnectX: SET_PORT can blink a port's LED.
        beacon, with_beacon: bool = 0x34[31];
        ack_delay, with_ack_delay: u8 = 0x34[20:16];
        /// Without QUERY_PORT.
        max_mtu, with_max_mtu: u8 = 0x34[15:12];
        /// Without QUERY_PORT.
        port_widths, with_port_widths: u8 = 0x34[11:8];
        /// Without QUERY_PORT.
        max_vls, with_max_vls: u8 = 0x34[7:4];
        ports, with_ports: u8 = 0x34[3:0];
        /// ConnectX.
        log_max_message, with_log_max_message: u8 = 0x38[28:24];
        /// Without QUERY_PORT.
        log_max_gids, with_log_max_gids: u8 = 0x38[3:0];
        /// One bit for each code of a static rate. Old InfiniHost firmware leaves it 0.
        static_rates, with_static_rates: u16 = 0x3c[31:16];
        /// ConnectX.
        timestamps, with_timestamps: bool = 0x3c[15];
        /// Without QUERY_PORT.
        log_max_pkeys, with_log_max_pkeys: u8 = 0x3c[3:0];
        /// ConnectX.
        cqe_64, with_cqe_64: bool = 0x40[30];
        /// ConnectX.
        eqe_64, with_eqe_64: bool = 0x40[29];
        /// ConnectX: firmware reports LID and table changes, so the driver need not watch for them.
        port_management_events, with_port_management_events: bool = 0x40[27];
        /// ConnectX.
        sense_port, with_sense_port: bool = 0x40[23];
        /// ConnectX: RSS can hash IP fragments by their addresses.
        rss_ip_fragments, with_rss_ip_fragments: bool = 0x40[20];
        /// ConnectX.
        counters, with_counters: bool = 0x40[16];
        /// ConnectX: with [`Self::unicast_steering`], firmware offers B0 steering.
        multicast_steering, with_multicast_steering: bool = 0x40[10];
        /// ConnectX.
        unicast_steering, with_unicast_steering: bool = 0x40[9];
        /// ConnectX: RSS can hash UDP ports.
        udp_rss, with_udp_rss: bool = 0x40[8];
        /// ConnectX: an Ethernet QP can keep the FCS of received frames.
        keep_fcs, with_keep_fcs: bool = 0x40[2];
        /// ConnectX: an Ethernet port can loop unicast frames back.
        unicast_loopback, with_unicast_loopback: bool = 0x40[0];
        /// ConnectX: RoCE v1.
        roce, with_roce: bool = 0x44[30];
        multicast, with_multicast: bool = 0x44[21];
        address_vector_port_check, with_address_vector_port_check: bool = 0x44[20];
        raw_multicast, with_raw_multicast: bool = 0x44[19];
        atomics, with_atomics: bool = 0x44[18];
        path_migration, with_path_migration: bool = 0x44[17];
        windows, with_windows: bool = 0x44[16];
        /// ConnectX: LSO headers may pass 64 bytes, which LSO on Ethernet needs.
        big_lso_headers, with_big_lso_headers: bool = 0x44[15];
        /// ConnectX: the two ports may run different protocols.
        mixed_ports, with_mixed_ports: bool = 0x44[12];
        bad_qkey_counter, with_bad_qkey_counter: bool = 0x44[9];
        bad_pkey_counter, with_bad_pkey_counter: bool = 0x44[8];
        ipoib_checksum, with_ipoib_checksum: bool = 0x44[7];
        srq, with_srq: bool = 0x44[6];
        /// ConnectX. On InfiniHost this bit means reliable datagrams.
        xrc, with_xrc: bool = 0x44[3];
        ud, with_ud: bool = 0x44[2];
        uc, with_uc: bool = 0x44[1];
        rc, with_rc: bool = 0x44[0];
        reserved_uars, with_reserved_uars: u8 = 0x48[31:28];
        log_uar_area_mib, with_log_uar_area_mib: u8 = 0x48[21:16];
        log_min_page_size, with_log_min_page_size: u8 = 0x48[7:0];
        /// ConnectX.
        blueflame, with_blueflame: bool = 0x4c[31];
        log_blueflame_register_size, with_log_blueflame_register_size: u8 = 0x4c[20:16];
        /// May claim more than fit in a page.
        log_blueflame_registers_per_page, with_log_blueflame_registers_per_page: u8 = 0x4c[13:8];
        log_blueflame_pages, with_log_blueflame_pages: u8 = 0x4c[5:0];
        max_send_segments, with_max_send_segments: u8 = 0x50[23:16];
        max_send_wqe_size, with_max_send_wqe_size: u16 = 0x50[15:0];
        /// Arbel and ConnectX.
        max_receive_segments, with_max_receive_segments: u8 = 0x54[23:16];
        /// Arbel and ConnectX.
        max_receive_wqe_size, with_max_receive_wqe_size: u16 = 0x54[15:0];
        /// ConnectX: SET_PORT takes the interface's address.
        user_mac, with_user_mac: bool = 0x5c[26];
        log_max_group_members, with_log_max_group_members: u8 = 0x60[23:16];
        reserved_groups, with_reserved_groups: u8 = 0x60[11:8];
        log_max_groups, with_log_max_groups: u8 = 0x60[7:0];
        reserved_pds, with_reserved_pds: u8 = 0x64[31:28];
        log_max_pds, with_log_max_pds: u8 = 0x64[21:16];
        /// ConnectX.
        reserved_xrcds, with_reserved_xrcds: u8 = 0x64[15:12];
        /// ConnectX.
        log_max_xrcds, with_log_max_xrcds: u8 = 0x64[4:0];
        /// ConnectX.
        max_counters, with_max_counters: u32 = 0x68;
        /// ConnectX: DUMP_ETH_STATS can read the pause counters.
        pause_counters, with_pause_counters: bool = 0x70[28];
        /// ConnectX: software may initialise a new CQ's ring.
        software_cq_init, with_software_cq_init: bool = 0x70[23];
        /// ConnectX: device-managed rules can steer unicast IPoIB traffic.
        managed_ipoib_steering, with_managed_ipoib_steering: bool = 0x74[31];
        /// ConnectX: firmware offers device-managed steering.
        managed_steering, with_managed_steering: bool = 0x74[15];
        /// ConnectX: there are rules for a copy of each unicast, or each multicast, frame.
        sniffer_rules, with_sniffer_rules: bool = 0x74[13];
        /// ConnectX: the QPs that can share one device-managed rule.
        max_rule_qps, with_max_rule_qps: u8 = 0x74[7:0];
        /// ConnectX: a port management event reports a change of the SL-to-VL table.
        sl_to_vl_event, with_sl_to_vl_event: bool = 0x78[29];
        /// ConnectX.
        eqe_stride, with_eqe_stride: bool = 0x78[15];
        /// ConnectX.
        cqe_stride, with_cqe_stride: bool = 0x78[14];
        /// ConnectX: ACCESS_REG has the register PTYS.
        ptys, with_ptys: bool = 0x78[13];
        /// ConnectX. InfiniHost has the size of an end-to-end context here.
        responder_entry_size, with_responder_entry_size: u16 = 0x80[31:16];
        qp_entry_size, with_qp_entry_size: u16 = 0x80[15:0];
        /// ConnectX. InfiniHost has the size of an extended end-to-end context here.
        aux_entry_size, with_aux_entry_size: u16 = 0x84[31:16];
        /// The alternate-path context, which InfiniHost calls the extended QP context.
        alt_entry_size, with_alt_entry_size: u16 = 0x84[15:0];
        eq_entry_size, with_eq_entry_size: u16 = 0x88[31:16];
        cq_entry_size, with_cq_entry_size: u16 = 0x88[15:0];
        srq_entry_size, with_srq_entry_size: u16 = 0x8c[31:16];
        /// ConnectX.
        cmpt_entry_size, with_cmpt_entry_size: u16 = 0x8c[15:0];
        /// InfiniHost.
        uar_scratch_entry_size, with_uar_scratch_entry_size: u16 = 0x8c[15:0];
        /// Arbel and ConnectX.
        mtt_entry_size, with_mtt_entry_size: u16 = 0x90[31:16];
        /// Arbel and ConnectX.
        mpt_entry_size, with_mpt_entry_size: u16 = 0x90[15:0];
        /// ConnectX: CONFIG_DEV can be read.
        query_config, with_query_config: bool = 0x94[29];
        /// ConnectX: a port can deliver frames whose FCS is wrong.
        ignore_fcs, with_ignore_fcs: bool = 0x94[26];
        /// ConnectX.
        roce_v2, with_roce_v2: bool = 0x94[19];
        /// ConnectX.
        fast_registration, with_fast_registration: bool = 0x94[11];
        /// ConnectX.
        has_reserved_lkey, with_has_reserved_lkey: bool = 0x94[10];
        /// ConnectX.
        type_2_windows, with_type_2_windows: bool = 0x94[9];
        /// ConnectX.
        remote_invalidate, with_remote_invalidate: bool = 0x94[7];
        /// ConnectX.
        local_invalidate, with_local_invalidate: bool = 0x94[6];
        /// ConnectX.
        type_2b_windows, with_type_2b_windows: bool = 0x94[1];
        reserved_lkey, with_reserved_lkey: u32 = 0x98;
        /// ConnectX: without it, a port's MAC must be set again after the other port has stopped.
        reassign_mac, with_reassign_mac: bool = 0x9c[22];
        /// ConnectX.
        diagnostics_per_port, with_diagnostics_per_port: bool = 0x9c[17];
        /// ConnectX: firmware can report a bad cable by an event.
        recoverable_error_events, with_recoverable_error_events: bool = 0x9c[7];
        /// ConnectX: QUERY_PORT says whether an Ethernet port negotiates its speed.
        reports_autoneg, with_reports_autoneg: bool = 0x9c[0];
        /// Arbel and ConnectX.
        max_icm_size, with_max_icm_size: u64 = 0xa0;
        /// ConnectX: the first QPN that device-managed steering may reach without a rule.
        high_rate_qpn, with_high_rate_qpn: u32 = 0xa8[23:0];
        /// ConnectX: how many of those there are.
        high_rate_qps, with_high_rate_qps: u32 = 0xac[23:0];
        /// ConnectX: firmware has the command MAD_DEMUX.
        mad_demux, with_mad_demux: bool = 0xb0[0];
        /// ConnectX: the health buffer's offset in the control BAR, if that BAR can be dumped.
        health_buffer, with_health_buffer: u32 = 0xe4;
        /// ConnectX: the page of the [`Clock`](crate::connectx::Clock) may be shown to user space.
        user_clock, with_user_clock: bool = 0xc0[23];
    }

    /// The output of QUERY_ADAPTER.
    pub struct QueryAdapter[0x100] {
        /// Tavor.
        vendor_id, with_vendor_id: u32 = 0x00;
        /// Tavor.
        device_id, with_device_id: u32 = 0x04;
        /// Tavor.
        revision, with_revision: u32 = 0x08;
        /// The adapter's bit in the interrupt-clear register.
        inta_pin, with_inta_pin: u8 = 0x10[31:24];
        /// With [`Self::second_signature`], [`TOPSPIN_SIGNATURE`] on a Topspin board.
        first_signature, with_first_signature: u16 = 0x20[31:16];
        topspin_board_id, with_topspin_board_id: [u8; 64] = 0x40;
        /// The board ID, with the bytes of each word reversed.
        board_id, with_board_id: [u8; 16] = 0xf0;
        second_signature, with_second_signature: u16 = 0xfc[15:0];
    }

    /// The input of INIT_HCA and the output of QUERY_HCA: where the context tables lie.
    ///
    /// A table's base is 32-byte aligned at least, and may share its last byte with the table's
    /// size. Such a base is given in place, so set it before the size and mask it when reading.
    pub struct InitHca[0x200] {
        /// ConnectX: 2.
        version, with_version: u8 = 0x00[31:24];
        /// ConnectX: log2 of the host's cache line, less 4.
        log_cache_line, with_log_cache_line: u8 = 0x0c[15:13];
        /// ConnectX.
        cache_line_valid, with_cache_line_valid: bool = 0x0c[12];
        /// Sinai: bit 23 of each MPT key repeats bit 3.
        sinai_keys, with_sinai_keys: bool = 0x0c[0];
        /// ConnectX.
        rss_ip_fragments, with_rss_ip_fragments: bool = 0x14[13];
        /// ConnectX: selects device-managed steering, with the rule table in place of the groups'.
        managed_steering, with_managed_steering: bool = 0x14[6];
        /// Arbel: all three bits turn checksum offload on.
        arbel_checksums, with_arbel_checksums: u8 = 0x14[5:3];
        /// ConnectX.
        counters, with_counters: bool = 0x14[4];
        /// ConnectX.
        ipoib_checksum, with_ipoib_checksum: bool = 0x14[3];
        big_endian_host, with_big_endian_host: bool = 0x14[1];
        address_vector_port_check, with_address_vector_port_check: bool = 0x14[0];
        /// ConnectX.
        recoverable_error_events, with_recoverable_error_events: bool = 0x18[31];
        qp_base, with_qp_base: u64 = 0x30;
        log_qps, with_log_qps: u8 = 0x34[4:0];
        /// InfiniHost.
        eec_base, with_eec_base: u64 = 0x40;
        /// InfiniHost.
        log_eecs, with_log_eecs: u8 = 0x44[4:0];
        srq_base, with_srq_base: u64 = 0x48;
        log_srqs, with_log_srqs: u8 = 0x4c[4:0];
        cq_base, with_cq_base: u64 = 0x50;
        log_cqs, with_log_cqs: u8 = 0x54[4:0];
        /// ConnectX.
        cqe_64, with_cqe_64: bool = 0x58[30];
        /// ConnectX.
        eqe_64, with_eqe_64: bool = 0x58[29];
        /// The alternate-path contexts, which InfiniHost calls extended QP contexts.
        alt_base, with_alt_base: u64 = 0x60;
        /// ConnectX: auxiliary QP contexts. InfiniHost: extended end-to-end contexts.
        aux_base, with_aux_base: u64 = 0x70;
        eq_base, with_eq_base: u64 = 0x80;
        log_eqs, with_log_eqs: u8 = 0x84[4:0];
        /// ConnectX: goes with [`LOG_EQS_OF_SYSTEM`](crate::connectx::LOG_EQS_OF_SYSTEM).
        system_eqs, with_system_eqs: u16 = 0x88[11:0];
        /// Responder resources for reads and atomics.
        responder_base, with_responder_base: u64 = 0x90;
        /// ConnectX.
        log_responder_depth, with_log_responder_depth: u8 = 0x94[2:0];
        group_base, with_group_base: u64 = 0xc0;
        log_group_entry_size, with_log_group_entry_size: u8 = 0xd0[4:0];
        /// ConnectX.
        log_group_hash_size, with_log_group_hash_size: u8 = 0xd4[4:0];
        /// InfiniHost.
        group_hash_size, with_group_hash_size: u16 = 0xd4[15:0];
        /// ConnectX: selects B0 steering, where the table also holds Ethernet's unicast addresses.
        unicast_steering, with_unicast_steering: bool = 0xd8[27];
        log_groups, with_log_groups: u8 = 0xd8[4:0];
        mpt_base, with_mpt_base: u64 = 0xf0;
        /// ConnectX.
        windows, with_windows: bool = 0xf8[31];
        /// Tavor: log2 of the bytes in an MTT segment, less 6.
        log_mtt_segment_size, with_log_mtt_segment_size: u8 = 0xf8[18:16];
        log_mpts, with_log_mpts: u8 = 0xf8[5:0];
        mtt_base, with_mtt_base: u64 = 0x100;
        /// ConnectX.
        cmpt_base, with_cmpt_base: u64 = 0x108;
        /// Arbel: log2 of the pages of doorbell records for each UAR.
        log_uar_context_pages, with_log_uar_context_pages: u8 = 0x128[23:16];
        /// Arbel and ConnectX.
        log_uars, with_log_uars: u8 = 0x128[15:8];
        /// Log2 of the size of a UAR page, less 12.
        log_uar_page_size, with_log_uar_page_size: u8 = 0x128[7:0];
        /// InfiniHost.
        uar_scratch_base, with_uar_scratch_base: u64 = 0x130;
        /// Arbel: the doorbell records.
        uar_context_base, with_uar_context_base: u64 = 0x138;
        /// ConnectX: the table of device-managed rules.
        rule_base, with_rule_base: u64 = 0x1d0;
        log_rule_entry_size, with_log_rule_entry_size: u8 = 0x1e0[4:0];
        log_rules, with_log_rules: u8 = 0x1e8[4:0];
        /// ConnectX: rules may match unicast TCP on Ethernet.
        ethernet_tcp_rules, with_ethernet_tcp_rules: bool = 0x1f0[18];
        ethernet_udp_rules, with_ethernet_udp_rules: bool = 0x1f0[17];
        /// ConnectX: [`RULE_L2_ADDRESSES`](crate::connectx::RULE_L2_ADDRESSES).
        ethernet_rule_addresses, with_ethernet_rule_addresses: u16 = 0x1f0[15:0];
        /// ConnectX: the same three for IPoIB.
        ipoib_tcp_rules, with_ipoib_tcp_rules: bool = 0x1f4[18];
        ipoib_udp_rules, with_ipoib_udp_rules: bool = 0x1f4[17];
        ipoib_rule_addresses, with_ipoib_rule_addresses: u16 = 0x1f4[15:0];
        /// ConnectX, in the output of QUERY_HCA.
        clock_mhz, with_clock_mhz: u16 = 0x0c[31:16];
    }

    /// The input of INIT_PORT on InfiniHost, and on ConnectX with interface revision 2.
    pub struct InitPort[0x100] {
        /// InfiniHost.
        mtu, with_mtu: u8 = 0x00[15:12];
        widths, with_widths: u8 = 0x00[11:8];
        vls, with_vls: u8 = 0x00[7:4];
        /// ConnectX.
        mtu_bytes, with_mtu_bytes: u16 = 0x04[31:16];
        gids, with_gids: u16 = 0x04[15:0];
        pkeys, with_pkeys: u16 = 0x08[15:0];
    }

    /// The input of SET_PORT for an InfiniBand port.
    pub struct SetPort[0x100] {
        /// ConnectX.
        change_mtu, with_change_mtu: bool = 0x00[22];
        /// ConnectX.
        change_vls, with_change_vls: bool = 0x00[21];
        mtu, with_mtu: u8 = 0x00[15:12];
        /// The number of data VLs: 1, 2, 4 or 8.
        vls, with_vls: u8 = 0x00[7:4];
        reset_qkey_violations, with_reset_qkey_violations: bool = 0x00[0];
        /// The capability mask of PortInfo.
        capabilities, with_capabilities: u32 = 0x04;
    }
}

/// Marks the vendor-specific data of a Topspin board.
pub const TOPSPIN_SIGNATURE: u16 = 0x05ad;
/// The bits of a base in [`InitHca`] that are address.
pub const TABLE_BASE_MASK: u64 = !0x1f;
