// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command interface: the host command register, opcodes, statuses and modifiers.

/// Size and alignment of a mailbox.
pub const MAILBOX_SIZE: usize = 4096;
/// The token of a command whose completion is polled for.
pub const POLL_TOKEN: u16 = 0xffff;

layout! {
    /// The host command register. Writing its last word starts the command.
    pub struct Hcr[0x1c] {
        /// An immediate value, or the address of the input mailbox.
        input, with_input: u64 = 0x00;
        input_modifier, with_input_modifier: u32 = 0x08;
        /// The address of the output mailbox, or an immediate result.
        output, with_output: u64 = 0x0c;
        token, with_token: u16 = 0x14[31:16];
        control, with_control: HcrControl = 0x18;
    }

    /// The last word of the [`Hcr`].
    pub struct HcrControl[0x04] {
        status, with_status: Status = 0x00[31:24];
        /// Set while the register belongs to firmware.
        go, with_go: bool = 0x00[23];
        /// Report completion through an event queue.
        event, with_event: bool = 0x00[22];
        /// ConnectX: set in the first command, then alternating.
        toggle, with_toggle: bool = 0x00[21];
        modifier, with_modifier: u8 = 0x00[15:12];
        opcode, with_opcode: Opcode = 0x00[11:0];
    }
}

codes! {
    /// A firmware command. Those that the families name differently carry the ConnectX name.
    pub struct Opcode(u16) {
        SYS_EN = 0x001,
        SYS_DIS = 0x002,
        QUERY_DEV_CAP = 0x003,
        QUERY_FW = 0x004,
        QUERY_DDR = 0x005,
        QUERY_ADAPTER = 0x006,
        INIT_HCA = 0x007,
        CLOSE_HCA = 0x008,
        INIT_PORT = 0x009,
        CLOSE_PORT = 0x00a,
        QUERY_HCA = 0x00b,
        SET_PORT = 0x00c,
        SW2HW_MPT = 0x00d,
        QUERY_MPT = 0x00e,
        HW2SW_MPT = 0x00f,
        READ_MTT = 0x010,
        WRITE_MTT = 0x011,
        MAP_EQ = 0x012,
        SW2HW_EQ = 0x013,
        HW2SW_EQ = 0x014,
        QUERY_EQ = 0x015,
        SW2HW_CQ = 0x016,
        HW2SW_CQ = 0x017,
        QUERY_CQ = 0x018,
        RST2INIT_QP = 0x019,
        INIT2RTR_QP = 0x01a,
        RTR2RTS_QP = 0x01b,
        RTS2RTS_QP = 0x01c,
        SQERR2RTS_QP = 0x01d,
        TO_ERR_QP = 0x01e,
        RTS2SQD_QP = 0x01f,
        SQD2RTS_QP = 0x020,
        TO_RST_QP = 0x021,
        QUERY_QP = 0x022,
        CONF_SPECIAL_QP = 0x023,
        MAD_IFC = 0x024,
        READ_MCG = 0x025,
        WRITE_MCG = 0x026,
        MGID_HASH = 0x027,
        /// RESIZE_CQ on InfiniHost.
        MODIFY_CQ = 0x02c,
        INIT2INIT_QP = 0x02d,
        SYNC_TPT = 0x02f,
        DIAG_RPRT = 0x030,
        NOP = 0x031,
        MOD_STAT_CFG = 0x034,
        SW2HW_SRQ = 0x035,
        HW2SW_SRQ = 0x036,
        QUERY_SRQ = 0x037,
        SQD2SQD_QP = 0x038,
        MODIFY_MPT = 0x039,
        CONFIG_DEV = 0x03a,
        ACCESS_REG = 0x03b,
        ARM_SRQ = 0x040,
        QUERY_PORT = 0x043,
        RESIZE_SRQ = 0x044,
        SET_VLAN_FLTR = 0x047,
        SET_MCAST_FLTR = 0x048,
        DUMP_ETH_STATS = 0x049,
        SENSE_PORT = 0x04d,
        HW_HEALTH_CHECK = 0x050,
        QUERY_IF_STAT = 0x054,
        QUERY_FUNC = 0x056,
        SET_NODE = 0x05a,
        ATTACH_FLOW = 0x065,
        DETACH_FLOW = 0x066,
        MAD_DEMUX = 0x203,
        RUN_FW = 0xff6,
        DISABLE_LAM = 0xff7,
        ENABLE_LAM = 0xff8,
        UNMAP_ICM = 0xff9,
        MAP_ICM = 0xffa,
        UNMAP_ICM_AUX = 0xffb,
        MAP_ICM_AUX = 0xffc,
        SET_ICM_SIZE = 0xffd,
        UNMAP_FA = 0xffe,
        MAP_FA = 0xfff,
    }

    /// The outcome of a command.
    pub struct Status(u8) {
        OK = 0x00,
        INTERNAL_ERR = 0x01,
        /// The opcode or its modifier is not supported.
        BAD_OP = 0x02,
        BAD_PARAM = 0x03,
        /// The adapter is at the wrong stage of its start-up.
        BAD_SYS_STATE = 0x04,
        /// The object is reserved, or not allocated.
        BAD_RESOURCE = 0x05,
        RESOURCE_BUSY = 0x06,
        EXCEED_LIM = 0x08,
        /// The object has the wrong state or owner.
        BAD_RES_STATE = 0x09,
        BAD_INDEX = 0x0a,
        BAD_NVMEM = 0x0b,
        ICM_ERROR = 0x0c,
        BAD_QP_STATE = 0x10,
        BAD_SEG_PARAM = 0x20,
        /// Windows are still bound to the region.
        REG_BOUND = 0x21,
        /// The card has no memory of its own.
        LAM_NOT_PRESENT = 0x22,
        BAD_PKT = 0x30,
        /// The pending completions do not fit the new ring.
        BAD_SIZE = 0x40,
        MULTI_FUNC_REQ = 0x50,
    }
}

/// Opcode modifiers.
pub mod modifier {
    /// HW2SW_MPT, HW2SW_CQ and HW2SW_SRQ: there is no output mailbox.
    pub const NO_OUTPUT: u8 = 1;
    /// TO_RST_QP: from any state, not only from error. InfiniHost also takes [`NO_OUTPUT`].
    pub const RESET_FROM_ANY_STATE: u8 = 2;
    /// MAD_IFC: skip the M_Key check.
    pub const IGNORE_M_KEY: u8 = 1;
    /// MAD_IFC: skip the B_Key check.
    pub const IGNORE_B_KEY: u8 = 2;
    /// MAD_IFC: the mailbox describes how the MAD arrived.
    pub const RECEIVE_INFO: u8 = 4;
}

/// Flags in the input modifier.
pub mod input_modifier {
    /// MAP_EQ: stop sending the events to the queue.
    pub const UNMAP_EVENTS: u32 = 1 << 31;
    /// RTS2SQD_QP: raise an event once the send queue has drained.
    pub const SQ_DRAINED_EVENT: u32 = 1 << 31;
    /// MAD_IFC: position of the sender's LID. The port is in the low byte.
    pub const SOURCE_LID_SHIFT: u32 = 16;
    /// NOP: complete at once.
    pub const NOP_IMMEDIATE: u32 = 0x1f;
}
