// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Management datagrams (MADs), their attributes, and the mailbox of MAD_IFC.

use crate::{packet::Grh, Layout};

/// P_Keys in one block of the P_Key table, 16 bits each.
pub const PKEYS_PER_BLOCK: usize = 32;
/// GUIDs in one block of GUIDInfo, 64 bits each.
pub const GUIDS_PER_BLOCK: usize = 8;

layout! {
    /// A MAD. From [`Self::m_key`] on, the fields are those of subnet management.
    pub struct Mad[0x100] {
        base_version, with_base_version: u8 = 0x00[31:24];
        class, with_class: Class = 0x00[23:16];
        class_version, with_class_version: u8 = 0x00[15:8];
        method, with_method: Method = 0x00[7:0];
        /// Directed route: on the way back.
        returning, with_returning: bool = 0x04[31];
        status, with_status: MadStatus = 0x04[30:16];
        hop_pointer, with_hop_pointer: u8 = 0x04[15:8];
        hop_count, with_hop_count: u8 = 0x04[7:0];
        transaction, with_transaction: u64 = 0x08;
        attribute, with_attribute: Attribute = 0x10[31:16];
        attribute_modifier, with_attribute_modifier: u32 = 0x14;
        m_key, with_m_key: u64 = 0x18;
        directed_slid, with_directed_slid: u16 = 0x20[31:16];
        directed_dlid, with_directed_dlid: u16 = 0x20[15:0];
        data, with_data: [u8; 64] = 0x40;
        initial_path, with_initial_path: [u8; 64] = 0x80;
        return_path, with_return_path: [u8; 64] = 0xc0;
    }

    /// The input of MAD_IFC. All but the MAD needs
    /// [`RECEIVE_INFO`](crate::command::modifier::RECEIVE_INFO). The output is a [`Mad`].
    pub struct MadIfc[0x200] {
        mad, with_mad: Mad = 0x00;
        qpn, with_qpn: u32 = 0x100[23:0];
        source_qpn, with_source_qpn: u32 = 0x108[23:0];
        service_level, with_service_level: u8 = 0x10c[31:28];
        has_grh, with_has_grh: bool = 0x10c[23];
        path_bits, with_path_bits: u8 = 0x10c[22:16];
        /// InfiniHost.
        slid, with_slid: u16 = 0x10c[15:0];
        pkey_index, with_pkey_index: u16 = 0x110[15:0];
        grh, with_grh: Grh = 0x140;
    }

    /// The NodeInfo attribute.
    pub struct NodeInfo[0x28] {
        base_version, with_base_version: u8 = 0x00[31:24];
        class_version, with_class_version: u8 = 0x00[23:16];
        node_type, with_node_type: NodeType = 0x00[15:8];
        ports, with_ports: u8 = 0x00[7:0];
        system_image_guid, with_system_image_guid: u64 = 0x04;
        node_guid, with_node_guid: u64 = 0x0c;
        port_guid, with_port_guid: u64 = 0x14;
        pkeys, with_pkeys: u16 = 0x1c[31:16];
        device_id, with_device_id: u16 = 0x1c[15:0];
        revision, with_revision: u32 = 0x20;
        local_port, with_local_port: u8 = 0x24[31:24];
        vendor_id, with_vendor_id: u32 = 0x24[23:0];
    }

    /// The PortInfo attribute.
    pub struct PortInfo[0x40] {
        m_key, with_m_key: u64 = 0x00;
        gid_prefix, with_gid_prefix: u64 = 0x08;
        lid, with_lid: u16 = 0x10[31:16];
        sm_lid, with_sm_lid: u16 = 0x10[15:0];
        capabilities, with_capabilities: u32 = 0x14;
        m_key_lease, with_m_key_lease: u16 = 0x18[15:0];
        local_port, with_local_port: u8 = 0x1c[31:24];
        widths_enabled, with_widths_enabled: u8 = 0x1c[23:16];
        widths_supported, with_widths_supported: u8 = 0x1c[15:8];
        width, with_width: u8 = 0x1c[7:0];
        speeds_supported, with_speeds_supported: u8 = 0x20[31:28];
        state, with_state: PortState = 0x20[27:24];
        physical_state, with_physical_state: PhysicalState = 0x20[23:20];
        link_down_default, with_link_down_default: PhysicalState = 0x20[19:16];
        m_key_protection, with_m_key_protection: u8 = 0x20[15:14];
        lmc, with_lmc: u8 = 0x20[10:8];
        speed, with_speed: u8 = 0x20[7:4];
        speeds_enabled, with_speeds_enabled: u8 = 0x20[3:0];
        mtu, with_mtu: u8 = 0x24[31:28];
        sm_service_level, with_sm_service_level: u8 = 0x24[27:24];
        max_vls, with_max_vls: u8 = 0x24[23:20];
        init_type, with_init_type: u8 = 0x24[19:16];
        vl_high_limit, with_vl_high_limit: u8 = 0x24[15:8];
        high_arbitration_entries, with_high_arbitration_entries: u8 = 0x24[7:0];
        low_arbitration_entries, with_low_arbitration_entries: u8 = 0x28[31:24];
        init_type_reply, with_init_type_reply: u8 = 0x28[23:20];
        max_mtu, with_max_mtu: u8 = 0x28[19:16];
        vl_stall_count, with_vl_stall_count: u8 = 0x28[15:13];
        head_of_queue_life, with_head_of_queue_life: u8 = 0x28[12:8];
        operational_vls, with_operational_vls: u8 = 0x28[7:4];
        enforcement, with_enforcement: u8 = 0x28[3:0];
        m_key_violations, with_m_key_violations: u16 = 0x2c[31:16];
        pkey_violations, with_pkey_violations: u16 = 0x2c[15:0];
        qkey_violations, with_qkey_violations: u16 = 0x30[31:16];
        guids, with_guids: u8 = 0x30[15:8];
        client_reregister, with_client_reregister: bool = 0x30[7];
        subnet_timeout, with_subnet_timeout: u8 = 0x30[4:0];
        response_time, with_response_time: u8 = 0x34[28:24];
        error_thresholds, with_error_thresholds: u8 = 0x34[23:16];
        capabilities_2, with_capabilities_2: u16 = 0x3c[31:16];
        extended_speed, with_extended_speed: u8 = 0x3c[15:12];
        extended_speeds_supported, with_extended_speeds_supported: u8 = 0x3c[11:8];
        extended_speeds_enabled, with_extended_speeds_enabled: u8 = 0x3c[4:0];
    }

    /// Mellanox's own extension of PortInfo.
    pub struct ExtendedPortInfo[0x10] {
        fdr10_supported, with_fdr10_supported: bool = 0x04[0];
        fdr10_enabled, with_fdr10_enabled: bool = 0x08[0];
        fdr10_active, with_fdr10_active: bool = 0x0c[0];
    }

    /// The SwitchInfo attribute.
    pub struct SwitchInfo[0x14] {
        linear_capacity, with_linear_capacity: u16 = 0x00[31:16];
        multicast_capacity, with_multicast_capacity: u16 = 0x04[31:16];
        linear_top, with_linear_top: u16 = 0x04[15:0];
        default_ports, with_default_ports: u32 = 0x08[31:8];
        life_time, with_life_time: u8 = 0x08[7:3];
        port_state_changed, with_port_state_changed: bool = 0x08[2];
        enhanced_port_0, with_enhanced_port_0: bool = 0x10[27];
        multicast_top, with_multicast_top: u16 = 0x10[15:0];
    }

    /// The Notice attribute, as a generic trap about one LID fills it.
    pub struct Notice[0x40] {
        generic, with_generic: bool = 0x00[31];
        severity, with_severity: u8 = 0x00[30:24];
        producer, with_producer: NodeType = 0x00[7:0];
        trap, with_trap: u16 = 0x04[31:16];
        issuer_lid, with_issuer_lid: u16 = 0x04[15:0];
        /// Trap 128.
        switch_lid, with_switch_lid: u16 = 0x08[15:0];
        /// Trap 129.
        port, with_port: u8 = 0x0c[15:8];
        /// Traps 129 and 144.
        lid, with_lid: u16 = 0x0c[31:16];
        /// Trap 144.
        capabilities, with_capabilities: u32 = 0x10;
    }

    /// The start of the ClassPortInfo attribute.
    pub struct ClassPortInfo[0x08] {
        base_version, with_base_version: u8 = 0x00[31:24];
        class_version, with_class_version: u8 = 0x00[23:16];
        /// Performance management: [`PortCountersExtended`] is supported.
        extended_counters, with_extended_counters: bool = 0x00[9];
        response_time, with_response_time: u8 = 0x04[4:0];
    }

    /// The PortCounters attribute, without the counters that nothing here uses.
    pub struct PortCounters[0x2c] {
        port, with_port: u8 = 0x00[23:16];
        /// In a Set, the counters to clear.
        select, with_select: u16 = 0x00[15:0];
        symbol_errors, with_symbol_errors: u16 = 0x04[31:16];
        link_downed, with_link_downed: u8 = 0x04[7:0];
        receive_errors, with_receive_errors: u16 = 0x08[31:16];
        relay_errors, with_relay_errors: u16 = 0x0c[31:16];
        transmit_discards, with_transmit_discards: u16 = 0x0c[15:0];
        transmitted_words, with_transmitted_words: u32 = 0x18;
        received_words, with_received_words: u32 = 0x1c;
        transmitted_packets, with_transmitted_packets: u32 = 0x20;
        received_packets, with_received_packets: u32 = 0x24;
    }

    /// The PortCountersExtended attribute.
    pub struct PortCountersExtended[0x48] {
        port, with_port: u8 = 0x00[23:16];
        /// In a Set, the counters to clear.
        select, with_select: u16 = 0x00[15:0];
        transmitted_words, with_transmitted_words: u64 = 0x08;
        received_words, with_received_words: u64 = 0x10;
        transmitted_packets, with_transmitted_packets: u64 = 0x18;
        received_packets, with_received_packets: u64 = 0x20;
        transmitted_unicast, with_transmitted_unicast: u64 = 0x28;
        received_unicast, with_received_unicast: u64 = 0x30;
        transmitted_multicast, with_transmitted_multicast: u64 = 0x38;
        received_multicast, with_received_multicast: u64 = 0x40;
    }
}

impl Mad {
    /// A subnet management Get, for MAD_IFC.
    #[inline]
    pub const fn get(attribute: Attribute, modifier: u32) -> Self {
        Self::zeroed()
            .with_base_version(1)
            .with_class(Class::SUBNET)
            .with_class_version(1)
            .with_method(Method::GET)
            .with_attribute(attribute)
            .with_attribute_modifier(modifier)
    }

    /// The attribute in a subnet or performance management MAD.
    #[inline]
    pub fn payload<T: Layout>(&self) -> T {
        let mut payload = T::default();
        let data = self.0.iter().skip(Self::FIELD.data.word());
        for (to, from) in payload.as_words_mut().iter_mut().zip(data) {
            *to = *from;
        }
        payload
    }

    /// Replaces [`Self::payload`].
    #[inline]
    #[must_use]
    pub fn with_payload<T: Layout>(mut self, payload: &T) -> Self {
        self = self.with_data([0; 64]);
        let data = self.0.iter_mut().skip(Self::FIELD.data.word());
        for (to, from) in data.zip(payload.as_words()) {
            *to = *from;
        }
        self
    }
}

/// Bits of [`PortInfo::capabilities`].
pub mod port_capability {
    /// A subnet manager runs here.
    pub const IS_SM: u32 = 1 << 1;
    /// The port sends traps.
    pub const TRAPS: u32 = 1 << 3;
    /// Automatic path migration.
    pub const PATH_MIGRATION: u32 = 1 << 5;
    /// The SL-to-VL table can be set.
    pub const SL_MAPPING: u32 = 1 << 6;
    /// NodeInfo has a system image GUID.
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    /// The extended speed fields are valid.
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    /// A connection manager runs here.
    pub const CONNECTION_MANAGEMENT: u32 = 1 << 16;
    /// A change of these bits raises trap 144.
    pub const CAPABILITY_NOTICE: u32 = 1 << 22;
    /// The port honours [`PortInfo::client_reregister`](super::PortInfo::client_reregister).
    pub const CLIENT_REREGISTER: u32 = 1 << 25;
}

codes! {
    /// A management class.
    pub struct Class(u8) {
        SUBNET = 0x01,
        PERFORMANCE = 0x04,
        MELLANOX_1 = 0x09,
        MELLANOX_2 = 0x0a,
        CONGESTION = 0x21,
        SUBNET_DIRECTED = 0x81,
    }

    /// What a MAD asks for.
    pub struct Method(u8) {
        GET = 0x01,
        SET = 0x02,
        TRAP = 0x05,
        TRAP_REPRESS = 0x07,
        GET_RESPONSE = 0x81,
    }

    /// An attribute of subnet management, unless it says otherwise.
    pub struct Attribute(u16) {
        /// Any class but subnet management.
        CLASS_PORT_INFO = 0x0001,
        NOTICE = 0x0002,
        NODE_DESCRIPTION = 0x0010,
        NODE_INFO = 0x0011,
        SWITCH_INFO = 0x0012,
        GUID_INFO = 0x0014,
        PORT_INFO = 0x0015,
        PKEY_TABLE = 0x0016,
        SL_TO_VL_TABLE = 0x0017,
        VL_ARBITRATION = 0x0018,
        LINEAR_FORWARDING = 0x0019,
        MULTICAST_FORWARDING = 0x001b,
        /// Performance management.
        PORT_COUNTERS_EXTENDED = 0x001d,
        SM_INFO = 0x0020,
        /// ConnectX: see [`ModuleInfo`](crate::connectx::ModuleInfo).
        MODULE_INFO = 0xff60,
        EXTENDED_PORT_INFO = 0xff90,
    }

    /// The outcome of a MAD.
    pub struct MadStatus(u16) {
        OK = 0x00,
        BAD_VERSION = 0x04,
        BAD_METHOD = 0x08,
        BAD_ATTRIBUTE = 0x0c,
        BAD_VALUE = 0x1c,
    }

    /// The kind of a node.
    pub struct NodeType(u8) {
        ADAPTER = 1,
        SWITCH = 2,
        ROUTER = 3,
    }

    /// The logical state of a port.
    pub struct PortState(u8) {
        UNCHANGED = 0,
        DOWN = 1,
        INIT = 2,
        ARMED = 3,
        ACTIVE = 4,
    }

    /// The physical state of a port.
    pub struct PhysicalState(u8) {
        UNCHANGED = 0,
        SLEEP = 1,
        POLLING = 2,
        DISABLED = 3,
        LINK_UP = 5,
    }
}

impl Attribute {
    /// Performance management, where this number does not mean SwitchInfo.
    pub const PORT_COUNTERS: Self = Self(0x0012);
}
