// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The physical layer of an Ethernet port: its speeds, and the EEPROM of its cable module.

/// The most bytes that one [`ModuleInfo`] reads.
pub const MODULE_READ_SIZE: usize = 48;
/// The I2C address of a module's EEPROM. An SFP module has its diagnostics at the next one.
pub const MODULE_I2C_ADDRESS: u8 = 0x50;

layout! {
    /// The start of both mailboxes of ACCESS_REG. The register follows.
    pub struct RegisterAccess[0x14] {
        /// 1.
        operation_type, with_operation_type: u8 = 0x00[31:27];
        /// 4.
        operation_words, with_operation_words: u16 = 0x00[26:16];
        /// In the output: 0 for success.
        status, with_status: u8 = 0x00[14:8];
        register, with_register: RegisterId = 0x04[31:16];
        method, with_method: RegisterMethod = 0x04[14:8];
        /// 1.
        class, with_class: u8 = 0x04[7:0];
        /// 6.
        register_type, with_register_type: u8 = 0x10[31:27];
        /// One more than the register has.
        register_words, with_register_words: u16 = 0x10[26:16];
    }

    /// The register of port type and speed. Each mask has the bits of [`LinkMode::mask`].
    pub struct Ptys[0x34] {
        autoneg_disabled, with_autoneg_disabled: bool = 0x00[30];
        can_disable_autoneg, with_can_disable_autoneg: bool = 0x00[29];
        port, with_port: u8 = 0x00[23:16];
        ethernet, with_ethernet: bool = 0x00[2];
        infiniband, with_infiniband: bool = 0x00[0];
        supported, with_supported: u32 = 0x0c;
        /// The only mask that a write changes. It takes effect at the next INIT_PORT.
        advertised, with_advertised: u32 = 0x18;
        active, with_active: u32 = 0x24;
        partner_advertised, with_partner_advertised: u32 = 0x30;
    }

    /// Both mailboxes of ACCESS_REG for [`RegisterId::PTYS`].
    pub struct PtysAccess[0x48] {
        access, with_access: RegisterAccess = 0x00;
        ptys, with_ptys: Ptys = 0x14;
    }

    /// The payload of a subnet management Get of [`MODULE_INFO`](crate::mad::Attribute::MODULE_INFO).
    ///
    /// It goes through MAD_IFC, even on an Ethernet port. If it fails, bits 15:8 of the MAD's
    /// status hold a [`ModuleError`].
    pub struct ModuleInfo[0x40] {
        i2c_address, with_i2c_address: u8 = 0x00[31:24];
        /// Selects what a QSFP module shows from offset 128 on.
        page, with_page: u8 = 0x00[23:16];
        /// A read may not pass offset 256.
        offset, with_offset: u16 = 0x00[15:0];
        size, with_size: u16 = 0x04[15:0];
        data, with_data: [u8; 48] = 0x10;
    }
}

impl RegisterAccess {
    /// The start of a mailbox that reads or writes a register of `words` words.
    #[inline]
    pub const fn new(register: RegisterId, method: RegisterMethod, words: usize) -> Self {
        Self::zeroed()
            .with_operation_type(1)
            .with_operation_words(4)
            .with_register(register)
            .with_method(method)
            .with_class(1)
            .with_register_type(6)
            .with_register_words((words as u16).wrapping_add(1))
    }
}

codes! {
    /// A register of ACCESS_REG.
    pub struct RegisterId(u16) {
        PTYS = 0x5004,
    }

    /// What ACCESS_REG does.
    pub struct RegisterMethod(u8) {
        QUERY = 1,
        WRITE = 2,
    }

    /// The speed in the output of QUERY_PORT.
    pub struct EthernetSpeed(u8) {
        XAUI_10G = 0x00,
        XFI_10G = 0x01,
        GBIT_1 = 0x02,
        MBIT_100 = 0x04,
        GBIT_20 = 0x08,
        OTHER = 0x0f,
        GBIT_56 = 0x20,
        GBIT_40 = 0x40,
    }

    /// A speed and a medium, as the number of its bit in the masks of [`Ptys`].
    pub struct LinkMode(u8) {
        CX_SGMII_1G = 0,
        KX_1G = 1,
        CX4_10G = 2,
        KX4_10G = 3,
        KR_10G = 4,
        KR2_20G = 5,
        CR4_40G = 6,
        KR4_40G = 7,
        KR4_56G = 8,
        CR_10G = 12,
        SR_10G = 13,
        SR4_40G = 15,
        CR4_56G = 17,
        SR4_56G = 18,
        TX_100M = 24,
        T_1G = 25,
        T_10G = 26,
    }

    /// The first byte of a module's EEPROM.
    pub struct ModuleId(u8) {
        SFP = 0x03,
        QSFP = 0x0c,
        QSFP_PLUS = 0x0d,
        QSFP28 = 0x11,
    }

    /// Why a module's EEPROM could not be read.
    pub struct ModuleError(u8) {
        BAD_PORT = 1,
        UNSUPPORTED = 2,
        NO_CABLE = 3,
        NO_EEPROM = 4,
        BAD_PAGE = 5,
        BAD_RANGE = 6,
        BAD_I2C_ADDRESS = 7,
        BAD_QSFP = 8,
        I2C_BUSY = 9,
    }
}

impl EthernetSpeed {
    /// The speed in Mb/s, if it is known.
    #[inline]
    pub const fn megabits(self) -> Option<u32> {
        // Bit 4 is no part of the code.
        match Self(self.0 & 0x6f) {
            Self::MBIT_100 => Some(100),
            Self::GBIT_1 => Some(1_000),
            Self::XAUI_10G | Self::XFI_10G => Some(10_000),
            Self::GBIT_20 => Some(20_000),
            Self::GBIT_40 => Some(40_000),
            Self::GBIT_56 => Some(56_000),
            _ => None,
        }
    }
}

impl LinkMode {
    /// This mode's bit in the masks of [`Ptys`].
    #[inline]
    pub const fn mask(self) -> u32 {
        match 1u32.checked_shl(self.bits()) {
            Some(mask) => mask,
            None => 0,
        }
    }
}
