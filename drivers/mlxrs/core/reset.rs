// SPDX-License-Identifier: GPL-2.0

//! Ownership of the adapter, and its reset.

use hca::registers::{
    RESET,
    RESET_VALUE, //
};
use kernel::{
    io::poll::read_poll_timeout,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};
use support::pci::{
    Capability,
    Config,
    Function,
    Registers, //
};

/// How long the adapter must be left alone after a reset, or after it has been given back.
const SETTLE_TIME: Delta = Delta::from_secs(1);
const POLL_INTERVAL: Delta = Delta::from_millis(10);
const TIMEOUT: Delta = Delta::from_secs(10);

/// How the families' control registers differ.
#[derive(Clone, Copy)]
pub struct Quirks {
    /// The command register has a toggle bit.
    pub(crate) toggles: bool,
    /// A register that reads 0 to the one function that may drive the adapter.
    pub(crate) ownership: Option<usize>,
    /// A register that reads 0 once nobody is writing the flash.
    pub(crate) flash_semaphore: Option<usize>,
    /// The device ID of a bridge that is part of the chip, and is reset with it.
    pub(crate) internal_bridge: Option<u16>,
}

/// The control registers of an adapter that this driver owns.
pub(crate) struct Control {
    pub(crate) registers: Registers,
    pub(crate) function: Function,
    quirks: Quirks,
    released: Atomic<bool>,
}

impl Control {
    pub(crate) fn claim(function: &Function, registers: Registers, quirks: Quirks) -> Result<Self> {
        if !responds(function.config()) {
            dev_err!(function, "the adapter is gone\n");
            return Err(ENODEV);
        }
        if quirks.ownership.is_some_and(|at| registers.read32(at) != 0) {
            dev_err!(function, "another function owns the adapter\n");
            return Err(EBUSY);
        }
        Ok(Self {
            registers,
            function: function.clone(),
            quirks,
            released: Atomic::new(false),
        })
    }

    /// Whether the adapter is still on the bus.
    pub(crate) fn responds(&self) -> bool {
        responds(self.function.config())
    }

    /// Resets the chip, and restores the configuration space that it forgets.
    pub(crate) fn reset(&self) -> Result {
        let report = |what: &str, error: Error| {
            dev_err!(self.function, "cannot reset: {}\n", what);
            error
        };
        if !self.responds() {
            return Err(report("the adapter is gone", ENODEV));
        }

        let bridge = self.function.bridge().filter(|(bridge, _)| {
            bridge.vendor_id() == self.function.vendor_id()
                && Some(bridge.device_id()) == self.quirks.internal_bridge
        });
        // The bridge goes first, as the function cannot be reached without it.
        let saved = [
            bridge.map(|(_, config)| Saved::new(config)).transpose()?,
            Some(Saved::new(self.function.config())?),
        ];

        if let Some(semaphore) = self.quirks.flash_semaphore {
            wait_for(|| self.registers.read32(semaphore) == 0)
                .map_err(|error| report("the flash stays locked", error))?;
        }
        self.registers.write32(RESET, RESET_VALUE);
        fsleep(SETTLE_TIME);

        for saved in saved.iter().flatten() {
            wait_for(|| responds(saved.config))
                .map_err(|_| report("the adapter did not come back", ENODEV))?;
            saved.restore()?;
        }
        Ok(())
    }

    /// Stops DMA, and lets another driver claim the adapter. Only the first call does, as by the
    /// second the adapter may have a new owner.
    pub(crate) fn release(&self) {
        if self.released.xchg(true, Relaxed) {
            return;
        }
        self.function.set_bus_master(false);
        if let Some(ownership) = self.quirks.ownership {
            self.registers.write32(ownership, 0);
            fsleep(SETTLE_TIME);
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.release();
    }
}

fn wait_for(mut done: impl FnMut() -> bool) -> Result {
    read_poll_timeout(|| Ok(done()), |&done| done, POLL_INTERVAL, TIMEOUT).map(drop)
}

fn responds(config: Config<'_>) -> bool {
    config.read32(0).is_ok_and(|ids| ids != u32::MAX)
}

/// Registers of capabilities that a reset clears. A 32-bit one is named by each of its halves.
const CAPABILITY_REGISTERS: [(Capability, u8); 5] = [
    // Device control and link control.
    (Capability::Express, 0x08),
    (Capability::Express, 0x10),
    // A function's command register, and a bridge's two split transaction limits.
    (Capability::PciX, 0x02),
    (Capability::PciX, 0x0a),
    (Capability::PciX, 0x0e),
];
const HEADER_WORDS: usize = 16;
const COMMAND_OFFSET: u8 = 0x04;
const HEADER_TYPE_WORD: usize = 3;
const BRIDGE_HEADER: u32 = 1 << 16;

/// The parts of a configuration space that a reset clears.
///
/// `pci_save_state()` would overwrite the state that error recovery depends on.
struct Saved<'a> {
    config: Config<'a>,
    header: [u32; HEADER_WORDS],
    capabilities: [Option<(u8, u16)>; CAPABILITY_REGISTERS.len()],
}

impl<'a> Saved<'a> {
    fn new(config: Config<'a>) -> Result<Self> {
        let mut header = [0; HEADER_WORDS];
        for (offset, word) in (0..).step_by(4).zip(&mut header) {
            *word = config.read32(offset)?;
        }
        let is_bridge = header[HEADER_TYPE_WORD] & BRIDGE_HEADER != 0;

        let mut capabilities = [None; CAPABILITY_REGISTERS.len()];
        for ((capability, register), saved) in
            CAPABILITY_REGISTERS.into_iter().zip(&mut capabilities)
        {
            let exists = !matches!(capability, Capability::PciX) || is_bridge == (register >= 8);
            let offset = config
                .find(capability)
                .and_then(|at| at.checked_add(register));
            if let Some(offset) = offset.filter(|_| exists) {
                let word = config.read32(offset & !3)?;
                // CAST: Picks one half of the word.
                *saved = Some((offset, (word >> (offset % 4 * 8)) as u16));
            }
        }
        Ok(Self {
            config,
            header,
            capabilities,
        })
    }

    fn restore(&self) -> Result {
        for &(offset, value) in self.capabilities.iter().flatten() {
            self.config.write16(offset, value)?;
        }
        // Decoding is enabled last, once the BARs are right.
        let mut command = 0;
        for (offset, &word) in (0..).step_by(4).zip(&self.header) {
            if offset == COMMAND_OFFSET {
                command = word;
            } else {
                self.config.write32(offset, word)?;
            }
        }
        self.config.write32(COMMAND_OFFSET, command)
    }
}
