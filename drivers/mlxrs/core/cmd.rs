// SPDX-License-Identifier: GPL-2.0

//! Firmware commands.
//!
//! Each command in flight has a slot, which owns its token and its two mailboxes. So a command
//! allocates nothing, and teardown cannot fail for lack of memory.
//!
//! A command that gets no answer may still be carried out later. The adapter is therefore reset
//! before any caller hears of it, and every later command fails at once. Whichever way a command
//! ends, the caller knows which memory the adapter can still reach.

mod command;
mod hcr;

pub use command::{
    Command,
    Failure, //
};

use crate::{
    client::DeviceEvents,
    crash_dump::CrashDump,
    reset, //
};
use command::Answer;
use hca::{
    command::{
        Hcr,
        Status,
        MAILBOX_SIZE, //
    },
    registers::{
        CONTROL_BAR,
        CONTROL_SIZE, //
    },
    Layout, //
};
use kernel::{
    device,
    prelude::*,
    sync::{
        new_condvar,
        new_mutex,
        rcu,
        Arc,
        CondVar,
        Mutex, //
    }, //
};
use support::{
    dma::{
        self,
        Word, //
    },
    new_irq_lock,
    pci::{
        Doorbells,
        Function,
        Registers, //
    },
    rcu::Reading,
    Completion,
    IrqLock,
    RateLimit,
    Volatile, //
};

/// The most commands in flight, whatever firmware allows.
pub(crate) const MAX_COMMANDS: usize = 16;

#[derive(Clone, Copy)]
enum Exchange {
    Idle,
    Waiting { token: u16 },
    Answered(Answer),
}

#[pin_data]
struct CmdSlot {
    input: dma::Buffer,
    output: dma::Buffer,
    #[pin]
    exchange: IrqLock<Exchange>,
    #[pin]
    answered: Completion,
}

/// Who may use the command register, and how.
struct Gate {
    register: hcr::Register,
    /// Whether answers come as events. Until then they are polled for, with the gate held.
    by_event: bool,
    /// Makes the tokens of a slot's successive commands differ.
    sequence: u16,
    /// To be filled if the adapter is given up.
    crash_dump: Option<CrashDump>,
}

/// The command interface of one adapter, and whether that adapter may still be used.
#[pin_data]
pub struct Cmd {
    slots: KVec<Pin<KBox<CmdSlot>>>,
    /// One bit for each slot that may be taken.
    #[pin]
    free_slots: Mutex<u32>,
    #[pin]
    slot_freed: CondVar,
    #[pin]
    gate: Mutex<Gate>,
    /// Cleared with the gate held, before the adapter is stopped.
    running: Volatile<u32>,
    /// Set once the adapter has been stopped.
    stopped: Volatile<u32>,
    /// The kernel's UAR. It is cut off as `running` is cleared.
    pub(crate) doorbells: Doorbells,
    control: reset::Control,
    pub(crate) client: Arc<dyn DeviceEvents>,
    warnings: RateLimit,
}

impl Cmd {
    /// Takes over the adapter and resets it. `client` is told if it has to be given up.
    pub fn new(
        function: &Function,
        quirks: reset::Quirks,
        client: Arc<dyn DeviceEvents>,
    ) -> Result<Arc<Self>> {
        let registers = Registers::map(function, CONTROL_BAR.into(), 0, CONTROL_SIZE)
            .inspect_err(|_| dev_err!(function, "cannot map the control registers\n"))?;
        let control = reset::Control::claim(function, registers, quirks)?;
        control.reset()?;
        function.set_bus_master(true);

        let mut slots = KVec::with_capacity(MAX_COMMANDS, GFP_KERNEL)?;
        for _ in 0..MAX_COMMANDS {
            let slot = try_pin_init!(CmdSlot {
                input: dma::Buffer::new(function, MAILBOX_SIZE, GFP_KERNEL)?,
                output: dma::Buffer::new(function, MAILBOX_SIZE, GFP_KERNEL)?,
                exchange <- new_irq_lock!(Exchange::Idle),
                answered <- Completion::new(),
            });
            slots.push(KBox::pin_init(slot, GFP_KERNEL)?, GFP_KERNEL)?;
        }

        let gate = Gate {
            register: hcr::Register::new(quirks.toggles),
            by_event: false,
            sequence: 0,
            crash_dump: None,
        };
        let cmd = pin_init!(Self {
            slots,
            free_slots <- new_mutex!(1),
            slot_freed <- new_condvar!(),
            gate <- new_mutex!(gate),
            running: Volatile::<u32>::new(1),
            stopped: Volatile::default(),
            doorbells: Doorbells::default(),
            control,
            client,
            warnings: RateLimit::new(),
        });
        Arc::pin_init(cmd, GFP_KERNEL)
    }

    /// The adapter's PCI function.
    #[inline]
    pub fn function(&self) -> &Function {
        &self.control.function
    }

    pub(crate) fn connect_doorbells(&self, page: Registers) -> Result {
        let _gate = self.gate.lock();
        match self.is_running() {
            true => self.doorbells.connect(page),
            false => Err(EIO),
        }
    }

    /// The control BAR.
    #[inline]
    pub(crate) fn registers(&self) -> &Registers {
        &self.control.registers
    }

    /// Logs something that the adapter or a user can make happen at any rate.
    #[cold]
    pub fn warn_ratelimited(&self, what: kernel::fmt::Arguments<'_>) {
        if self.warnings.allow() {
            dev_warn!(self, "{}\n", what);
        }
    }

    /// Runs a command that has no mailbox, and returns its immediate result.
    pub(crate) fn run(&self, command: Command) -> Result<u64, Failure> {
        self.session().execute(command)
    }

    /// Runs a command that has an input mailbox, and returns its immediate result.
    pub(crate) fn send(&self, command: Command, input: &impl Layout) -> Result<u64, Failure> {
        let mut session = self.session();
        session.append(input.as_words());
        session.execute(command)
    }

    /// Runs a command that has an output mailbox.
    pub(crate) fn query<T: Layout>(&self, command: Command) -> Result<T, Failure> {
        self.session().query(command)
    }

    /// Waits for a free slot.
    pub fn session(&self) -> Session<'_> {
        let mut free = self.free_slots.lock();
        loop {
            let index = free.trailing_zeros();
            if let Some(slot) = self.slots.get(index as usize) {
                *free &= !(1 << index);
                return Session {
                    cmd: self,
                    slot,
                    index,
                    filled: 0,
                };
            }
            self.slot_freed.wait(&mut free);
        }
    }

    /// Has answers come as events, for up to `2^log_commands` commands at once, until the result is
    /// dropped. No command may be in flight at either moment.
    pub(crate) fn use_events(self: &Arc<Self>, log_commands: u8) -> EventMode {
        let count = 1u32 << u32::from(log_commands).min(MAX_COMMANDS.ilog2());
        self.gate.lock().by_event = true;
        *self.free_slots.lock() = (1 << count) - 1;
        EventMode(self.clone())
    }

    /// Delivers an answer from the event queue. Returns `false` if no command has that token.
    pub(crate) fn answer(&self, token: u16, status: Status, output: u64) -> bool {
        let Some(slot) = self.slots.get(usize::from(token) % MAX_COMMANDS) else {
            return false;
        };
        slot.exchange.with(|exchange| {
            let expected = matches!(*exchange, Exchange::Waiting { token: t } if t == token);
            if expected {
                *exchange = Exchange::Answered((status, output));
                slot.answered.complete();
            }
            expected
        })
    }

    /// Whether the adapter may be talked to. It must be left alone during a reset.
    ///
    /// In an interrupt handler the answer holds until the handler returns.
    #[inline(always)]
    pub(crate) fn is_running(&self) -> bool {
        self.running.get() != 0
    }

    /// Runs `access`, which must not sleep, unless the adapter is being reset or has been given up.
    pub(crate) fn while_running<R>(&self, access: impl FnOnce(Reading<'_>) -> R) -> Option<R> {
        let holds_off_reset = rcu::read_lock();
        self.is_running().then(|| access((&holds_off_reset).into()))
    }

    /// Whether the adapter has been given up, and will never touch memory again.
    #[inline(always)]
    pub fn is_stopped(&self) -> bool {
        self.stopped.get_acquire() != 0
    }

    /// Leaves `dump` to be filled if the adapter is given up. One that has been keeps what it has.
    pub fn set_crash_dump(&self, dump: Option<CrashDump>) {
        let mut gate = self.gate.lock();
        if self.is_running() {
            gate.crash_dump = dump;
        }
    }

    /// Takes that dump back, whether or not it has been filled.
    pub fn take_crash_dump(&self) -> Option<CrashDump> {
        self.gate.lock().crash_dump.take()
    }

    /// Gives the adapter up. On return it reaches no memory, and every command fails.
    pub fn abandon(&self) {
        let mut gate = self.gate.lock();
        if self.is_running() {
            dev_err!(self, "resetting the adapter\n");
            if let Some(dump) = gate.crash_dump.as_mut().filter(|_| self.control.responds()) {
                dump.fill(self.registers());
            }
            self.stop(&gate);
            self.client.fatal();
        }
    }

    /// Leaves the adapter, in reset, to its next owner. Nothing that refers to this touches it again.
    pub fn release(&self) {
        let gate = self.gate.lock();
        if self.is_running() {
            self.stop(&gate);
        }
        self.control.release();
    }

    fn stop(&self, _held: &Gate) {
        self.function().mask_intx();
        self.running.set(0);
        self.doorbells.cut_off();
        self.function().set_bus_master(false);
        for slot in &self.slots {
            slot.answered.complete();
        }
        // Waits for interrupt handlers and others that saw it running.
        rcu::synchronize_rcu();
        // Firmware would go back to its old addresses as soon as the next owner allowed DMA. If the
        // reset fails, at least this driver does not allow it before another.
        let _ = self.control.reset();
        self.stopped.set_release(1);
    }
}

impl AsRef<device::Device> for Cmd {
    fn as_ref(&self) -> &device::Device {
        self.function().as_ref()
    }
}

/// Goes back to polling when dropped.
pub(crate) struct EventMode(Arc<Cmd>);

impl Drop for EventMode {
    fn drop(&mut self) {
        self.0.gate.lock().by_event = false;
    }
}

/// The use of a slot, for one command or several in turn.
pub struct Session<'a> {
    cmd: &'a Cmd,
    slot: &'a CmdSlot,
    index: u32,
    /// How many words the input mailbox has. Those after them are zero.
    filled: usize,
}

impl Session<'_> {
    /// Adds to the input mailbox of the next command. What does not fit is dropped.
    pub fn append(&mut self, words: &[u32]) {
        let room = self.unfilled();
        dma::store(room, words);
        self.filled += words.len().min(room.len());
    }

    /// Whether a `T` can still be appended.
    pub(crate) fn has_room<T: Layout>(&self) -> bool {
        size_of_val(self.unfilled()) >= T::SIZE
    }

    fn unfilled(&self) -> &[Word] {
        let words = self.slot.input.words();
        words.get(self.filled..).unwrap_or_default()
    }

    /// Runs a command with what was appended, and reads its output mailbox.
    pub fn query<T: Layout>(&mut self, command: Command) -> Result<T, Failure> {
        let mut output = T::default();
        let mailbox = self.slot.output.words();
        dma::store(mailbox, output.as_words());
        self.execute(command.with_output_mailbox())?;
        dma::load(mailbox, output.as_words_mut());
        Ok(output)
    }

    /// The same for an output of `size` bytes that is too large to copy.
    pub(crate) fn query_in_place(
        &mut self,
        command: Command,
        size: usize,
    ) -> Result<&[Word], Failure> {
        let mailbox = self.slot.output.words().get(..size / 4).unwrap_or_default();
        mailbox.iter().for_each(|word| word.set(0));
        self.execute(command.with_output_mailbox())?;
        Ok(mailbox)
    }

    /// Runs a command with what was appended, and returns its immediate result.
    pub(crate) fn execute(&mut self, command: Command) -> Result<u64, Failure> {
        let input = (self.filled != 0).then(|| self.slot.input.address());
        command.trace_start(self.cmd);
        let answer = self.exchange(command.encode(input, self.slot.output.address()), &command);
        command.trace_end(self.cmd, answer);
        if answer.is_err() {
            self.cmd.abandon();
        }
        for pair in self.slot.input.pairs().iter().take(self.filled.div_ceil(2)) {
            pair.set(0);
        }
        self.filled = 0;

        match answer? {
            (Status::OK, output) => Ok(output),
            (status, _) => {
                if !command.expects(status) {
                    self.cmd
                        .warn_ratelimited(fmt!("{} refused: {:?}", command, status));
                }
                Err(Failure::Refused(status))
            }
        }
    }

    fn exchange(&self, hcr: Hcr, command: &Command) -> Result<Answer, Failure> {
        let (cmd, slot) = (self.cmd, self.slot);
        let unanswered = |why: &str| {
            dev_err!(cmd, "{}: {}\n", command, why);
            Failure::Dead
        };

        let mut gate = cmd.gate.lock();
        if !cmd.is_running() {
            return Err(Failure::Dead);
        }
        if !gate.by_event {
            let register = &mut gate.register;
            return register
                .poll(cmd.registers(), hcr, command.timeout())
                .map_err(unanswered);
        }

        gate.sequence = gate.sequence.wrapping_add(MAX_COMMANDS as u16);
        // CAST: The index is below `MAX_COMMANDS`.
        let token = gate.sequence | self.index as u16;
        slot.exchange
            .with(|exchange| *exchange = Exchange::Waiting { token });
        gate.register
            .post_for_event(cmd.registers(), hcr.with_token(token))
            .map_err(unanswered)?;
        drop(gate);

        let woken = slot.answered.wait(command.timeout());
        let exchange = slot
            .exchange
            .with(|exchange| core::mem::replace(exchange, Exchange::Idle));
        match exchange {
            Exchange::Answered(answer) if woken => Ok(answer),
            _ if woken => Err(Failure::Dead),
            _ => Err(unanswered("no completion event")),
        }
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        *self.cmd.free_slots.lock() |= 1 << self.index;
        self.cmd.slot_freed.notify_one();
    }
}
