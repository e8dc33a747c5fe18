// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An adapter as a PCI function: its configuration space and its interrupts.

use hca::registers::CONTROL_SIZE;

use crate::config::Config;
use crate::violation::Checked;

pub(crate) const COMMAND: usize = 0x04;
const COMMAND_MASTER: u16 = 1 << 2;
const COMMAND_NO_INTX: u16 = 1 << 10;
const COMMAND_WRITABLE: u16 = 0x0546;
const STATUS: usize = 0x06;
const STATUS_INTX: u8 = 1 << 3;
const STATUS_CAPABILITIES: u8 = 1 << 4;
const CLASS_INFINIBAND: [u8; 3] = [0x00, 0x06, 0x0c];
const BAR_64_BIT: u64 = 0x4;
const BAR_PREFETCHABLE: u64 = 0x8;
const CAPABILITY_LIST: usize = 0x34;
const EXPRESS: usize = 0x60;
const PCI_X: usize = 0x70;
const MSIX: usize = 0x9c;
const MSIX_ENABLE: u16 = 1 << 15;
const MSIX_MASK_ALL: u16 = 1 << 14;
/// The MSI-X table and its pending bits lie in the control BAR, and the VMM emulates both.
const MSIX_TABLE: u32 = 0x7_c000;
const MSIX_PENDING: u32 = 0x7_d000;

/// Delivers an interrupt to the guest.
pub type IrqTrigger = Box<dyn FnMut() + Send>;

#[derive(Default)]
struct Vector {
    trigger: Option<IrqTrigger>,
    pending: bool,
}

/// The PCI side of an adapter.
pub struct Function {
    space: Vec<u8>,
    /// Configuration space as a reset leaves it.
    power_on: Vec<u8>,
    writable: Vec<u8>,
    bars: [u64; 6],
    vectors: Vec<Vector>,
    intx: Option<IrqTrigger>,
    intx_masked: bool,
    /// An injected fault: MSI-X messages do not arrive.
    pub(crate) loses_messages: bool,
}

impl Function {
    /// Takes the sizes of the UAR and DDR BARs, and the MSI-X vectors that the chip has.
    pub(crate) fn new(config: &Config, [uar, ddr]: [u64; 2], vectors: usize) -> Self {
        let size = if config.model.express { 4096 } else { 256 };
        let vectors = if config.msix { vectors } else { 0 };
        let mut function = Self {
            space: vec![0; size],
            power_on: Vec::new(),
            writable: vec![0; size],
            bars: [CONTROL_SIZE as u64, 0, uar, 0, ddr, 0],
            vectors: (0..vectors).map(|_| Vector::default()).collect(),
            intx: None,
            intx_masked: false,
            loses_messages: false,
        };
        function.declare_header(config);
        function.declare_capabilities(config);
        function.power_on = function.space.clone();
        function
    }

    fn declare(&mut self, offset: usize, value: &[u8], writable: &[u8]) {
        self.space[offset..][..value.len()].copy_from_slice(value);
        self.writable[offset..][..writable.len()].copy_from_slice(writable);
    }

    fn declare_header(&mut self, config: &Config) {
        // The subsystem repeats the IDs.
        for offset in [0x00, 0x2c] {
            self.declare(offset, &hca::PCI_VENDOR_MELLANOX.to_le_bytes(), &[]);
            self.declare(offset + 2, &config.model.device_id.to_le_bytes(), &[]);
        }
        self.declare(COMMAND, &[], &COMMAND_WRITABLE.to_le_bytes());
        self.declare(0x08, &[config.revision()], &[]);
        self.declare(0x09, &CLASS_INFINIBAND, &[]);
        // Cache line size and latency timer; then the interrupt line, and pin A.
        self.declare(0x0c, &[], &[0xff, 0xff]);
        self.declare(0x3c, &[0, 1], &[0xff]);
        for (index, size) in self
            .bars
            .into_iter()
            .enumerate()
            .filter(|&(_, size)| size > 0)
        {
            let kind = BAR_64_BIT | if index > 0 { BAR_PREFETCHABLE } else { 0 };
            self.declare(
                0x10 + 4 * index,
                &kind.to_le_bytes(),
                &size.wrapping_neg().to_le_bytes(),
            );
        }
    }

    fn add_capability(&mut self, offset: usize, id: u8) {
        self.declare(offset, &[id, self.space[CAPABILITY_LIST]], &[]);
        self.space[CAPABILITY_LIST] = offset as u8;
        self.space[STATUS] |= STATUS_CAPABILITIES;
    }

    fn declare_capabilities(&mut self, config: &Config) {
        if let Some(last) = self.vectors.len().checked_sub(1) {
            self.add_capability(MSIX, 0x11);
            let control = MSIX_ENABLE | MSIX_MASK_ALL;
            self.declare(
                MSIX + 2,
                &(last as u16).to_le_bytes(),
                &control.to_le_bytes(),
            );
            self.declare(MSIX + 4, &MSIX_TABLE.to_le_bytes(), &[]);
            self.declare(MSIX + 8, &MSIX_PENDING.to_le_bytes(), &[]);
        }
        if config.model.express {
            // A version 2 endpoint with eight lanes of 2.5 GT/s, and its two control registers.
            const LINK: u8 = 0x81;
            self.add_capability(EXPRESS, 0x10);
            self.declare(EXPRESS + 0x02, &[2], &[]);
            self.declare(EXPRESS + 0x08, &[0, 0x20], &[0xff, 0x7f]);
            self.declare(EXPRESS + 0x0c, &[LINK], &[]);
            self.declare(EXPRESS + 0x10, &[0, 0, LINK], &[0xcb]);
        } else {
            // A 64-bit device for 133 MHz, whose reads can be raised from 512 to 4,096 bytes.
            self.add_capability(PCI_X, 0x07);
            self.declare(PCI_X + 0x02, &[0], &[0x7f]);
            self.declare(PCI_X + 0x06, &[0x63], &[]);
        }
    }

    /// The size of each BAR, or 0.
    pub fn bar_sizes(&self) -> [u64; 6] {
        self.bars
    }

    /// The size of the configuration space.
    pub fn config_size(&self) -> usize {
        self.space.len()
    }

    /// The number of MSI-X vectors.
    pub fn vector_count(&self) -> usize {
        self.vectors.len()
    }

    /// Reads configuration space. Bytes beyond it read as ones.
    pub(crate) fn read_config(&self, offset: usize, data: &mut [u8]) {
        let mut bytes = self.space.iter().skip(offset);
        data.fill_with(|| bytes.next().copied().unwrap_or(0xff));
    }

    pub(crate) fn write_config(&mut self, offset: usize, data: &[u8]) {
        let registers = self.space.iter_mut().zip(&self.writable).skip(offset);
        for ((byte, writable), new) in registers.zip(data) {
            *byte = (*byte & !writable) | (new & writable);
        }
        self.deliver_intx();
    }

    fn word(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self.space[offset], self.space[offset + 1]])
    }

    pub(crate) fn is_bus_master(&self) -> bool {
        self.word(COMMAND) & COMMAND_MASTER != 0
    }

    fn uses_msix(&self) -> bool {
        self.word(MSIX + 2) & MSIX_ENABLE != 0
    }

    /// Connects or disconnects an MSI-X vector.
    pub fn set_vector(&mut self, index: usize, trigger: Option<IrqTrigger>) {
        if let Some(vector) = self.vectors.get_mut(index) {
            vector.trigger = trigger;
            vector.deliver();
        }
    }

    /// Connects or disconnects INTx.
    pub fn set_intx(&mut self, trigger: Option<IrqTrigger>) {
        self.intx = trigger;
        self.mask_intx(false);
    }

    /// INTx masks itself when it fires, and fires again on unmasking if it is still asserted.
    pub fn mask_intx(&mut self, masked: bool) {
        self.intx_masked = masked;
        self.deliver_intx();
    }

    fn deliver_intx(&mut self) {
        let enabled =
            !self.intx_masked && !self.uses_msix() && self.word(COMMAND) & COMMAND_NO_INTX == 0;
        if let Some(trigger) = self.intx.as_mut().filter(|_| enabled) {
            if self.space[STATUS] & STATUS_INTX != 0 {
                self.intx_masked = true;
                trigger();
            }
        }
    }

    /// Raises `vector`, or INTx while MSI-X is off.
    pub(crate) fn interrupt(&mut self, vector: Option<u16>) -> Checked {
        if !self.uses_msix() {
            self.space[STATUS] |= STATUS_INTX;
            self.deliver_intx();
            return Ok(());
        }
        let Some(vector) = vector.and_then(|index| self.vectors.get_mut(usize::from(index))) else {
            return Err(violation!(
                BadParameter,
                "MSI-X is on, but an EQ has vector {vector:?}"
            ));
        };
        vector.pending |= !self.loses_messages;
        vector.deliver();
        Ok(())
    }

    pub(crate) fn clear_intx(&mut self) {
        self.space[STATUS] &= !STATUS_INTX;
    }

    pub(crate) fn drop_pending_interrupts(&mut self) {
        self.clear_intx();
        self.vectors
            .iter_mut()
            .for_each(|vector| vector.pending = false);
    }

    /// Returns configuration space to its power-on state. Interrupts stay connected.
    pub(crate) fn reset(&mut self) {
        self.space.clone_from(&self.power_on);
    }
}

impl Vector {
    fn deliver(&mut self) {
        if let (Some(trigger), true) = (&mut self.trigger, self.pending) {
            self.pending = false;
            trigger();
        }
    }
}
