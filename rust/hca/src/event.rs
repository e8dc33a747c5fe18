// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Event queue entries.

use crate::{command::Status, mad::Attribute};

layout! {
    /// An event. In a 64-byte ConnectX entry it is the second half.
    pub struct Eqe[0x20] {
        kind, with_kind: EventType = 0x00[23:16];
        /// For [`EventType::PORT_CHANGE`].
        port_change, with_port_change: PortChange = 0x00[7:0];
        /// The number of the CQ, QP or SRQ.
        object, with_object: u32 = 0x04[23:0];
        /// For [`EventType::COMMAND`].
        token, with_token: u16 = 0x04[15:0];
        /// For [`EventType::PORT_CHANGE`].
        port, with_port: u8 = 0x0c[29:28];
        /// For [`EventType::COMMAND`].
        status, with_status: Status = 0x0c[7:0];
        /// For [`EventType::CQ_ERROR`].
        cq_error, with_cq_error: CqError = 0x0c[7:0];
        /// For [`EventType::COMMAND`]: the immediate result.
        output, with_output: u64 = 0x10;
        /// ConnectX: the parity of the lap. InfiniHost: set while the slot is the adapter's.
        owner, with_owner: bool = 0x1c[7];
    }

    /// The same words as an [`Eqe`] of [`EventType::PORT_MANAGEMENT_CHANGE`], on ConnectX.
    pub struct ManagementEqe[0x20] {
        kind, with_kind: EventType = 0x00[23:16];
        /// What the subnet manager has set. The fields after the port are for PortInfo.
        attribute, with_attribute: Attribute = 0x00[7:0];
        port, with_port: u8 = 0x04[7:0];
        sm_lid, with_sm_lid: u16 = 0x08[31:16];
        lid, with_lid: u16 = 0x08[15:0];
        sm_service_level_changed, with_sm_service_level_changed: bool = 0x0c[4];
        client_reregister, with_client_reregister: bool = 0x0c[3];
        lid_changed, with_lid_changed: bool = 0x0c[2];
        gid_prefix_changed, with_gid_prefix_changed: bool = 0x0c[1];
        sm_lid_changed, with_sm_lid_changed: bool = 0x0c[0];
        sm_service_level, with_sm_service_level: u8 = 0x10[3:0];
        gid_prefix, with_gid_prefix: u64 = 0x14;
        /// For the P_Key table and GUIDInfo.
        block, with_block: u32 = 0x08;
        /// Likewise: one bit for each entry of the block that changed.
        changed_entries, with_changed_entries: u32 = 0x0c;
        /// For the SL-to-VL table: four bits for each service level, with level 0 at the top.
        sl_to_vl, with_sl_to_vl: u64 = 0x08;
    }

    /// The same words as an [`Eqe`] of [`EventType::FATAL_WARNING`], on ConnectX.
    pub struct FatalWarningEqe[0x20] {
        kind, with_kind: EventType = 0x00[23:16];
        subtype, with_subtype: FatalWarning = 0x00[7:0];
        /// In degrees Celsius, like the threshold.
        temperature, with_temperature: u16 = 0x04[31:16];
        threshold, with_threshold: u16 = 0x04[15:0];
    }

    /// The same words as an [`Eqe`] of [`EventType::RECOVERABLE_ERROR`], on ConnectX.
    pub struct RecoverableErrorEqe[0x20] {
        kind, with_kind: EventType = 0x00[23:16];
        subtype, with_subtype: RecoverableError = 0x00[7:0];
        /// For [`RecoverableError::BAD_CABLE`].
        port, with_port: u8 = 0x04[7:0];
    }
}

codes! {
    /// What an event reports.
    pub struct EventType(u8) {
        COMPLETION = 0x00,
        PATH_MIGRATED = 0x01,
        COMMUNICATION_ESTABLISHED = 0x02,
        SQ_DRAINED = 0x03,
        CQ_ERROR = 0x04,
        QP_FATAL = 0x05,
        EEC_FATAL = 0x06,
        PATH_MIGRATION_FAILED = 0x07,
        DEVICE_FATAL = 0x08,
        PORT_CHANGE = 0x09,
        COMMAND = 0x0a,
        ECC_DETECTED = 0x0e,
        EQ_OVERFLOW = 0x0f,
        QP_INVALID_REQUEST = 0x10,
        QP_ACCESS_ERROR = 0x11,
        SRQ_FATAL = 0x12,
        LAST_WQE_REACHED = 0x13,
        SRQ_LIMIT = 0x14,
        COMM_CHANNEL = 0x18,
        OPERATION_REQUIRED = 0x1a,
        FATAL_WARNING = 0x1b,
        FUNCTION_RESET = 0x1c,
        PORT_MANAGEMENT_CHANGE = 0x1d,
        RECOVERABLE_ERROR = 0x3e,
    }

    /// What became of a port.
    pub struct PortChange(u8) {
        DOWN = 1,
        ACTIVE = 4,
    }

    /// What firmware warns of.
    pub struct FatalWarning(u8) {
        OVERHEATING = 0,
    }

    /// What is wrong with a link.
    pub struct RecoverableError(u8) {
        BAD_CABLE = 1,
        UNSUPPORTED_CABLE = 2,
    }

    /// Why a CQ failed.
    pub struct CqError(u8) {
        OVERRUN = 1,
        ACCESS_VIOLATION = 2,
    }
}

impl EventType {
    /// This type's bit in the input of MAP_EQ.
    #[inline]
    pub const fn mask(self) -> u64 {
        match 1u64.checked_shl(self.bits()) {
            Some(mask) => mask,
            None => 0,
        }
    }
}
