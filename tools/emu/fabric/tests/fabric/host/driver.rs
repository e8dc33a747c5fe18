// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The minimal driver's registers, commands, start-up, memory regions and events.

use std::{
    cell::RefCell,
    rc::Rc,
    sync::{
        atomic::{AtomicUsize, Ordering},
        Arc,
    },
    time::Duration,
};

use hca::{
    command::{Hcr, HcrControl, Opcode, Status},
    connectx as cx,
    event::{Eqe, EventType},
    firmware::{DeviceCaps, InitHca, InitPort, QueryFw},
    infinihost as ih,
    memory::{index_to_key, Mapping, Mpt, MptState, Mtt, WriteMtt},
    registers::{self, CONTROL_BAR, UAR_BAR},
    Layout, PAGE_SIZE,
};
use mlxrs_emu_fabric::{Rule, FAULT_CONSOLE};
use vm_memory::{Bytes, VolatileMemory};

use super::{
    objects::{Qp, Region},
    world::{Action, World, RAM},
};

/// All tables but the cMPT lie in the first part of RAM, or of DDR.
const TABLES_SIZE: u64 = 4 << 20;
pub const CQ_TABLE: u64 = 0x10_0000;
const MTT_TABLE: u64 = 0x20_0000;
const MTT_SEGMENT: usize = 8;
/// Beyond the entries that any chip usually reserves.
const FIRST_FREE_MTT: u64 = 1024;
const MPT_TABLE: u64 = 0x14_0000;
pub const RECORDS: u64 = 0x30_0000;
const CMPT: u64 = 1 << 32;
pub const UAR: u32 = 128;
pub const PD: u32 = 7;
const LOG_EQ_SIZE: u8 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chip {
    ConnectX,
    Tavor,
    Arbel,
}

pub const CHIPS: [&str; 3] = ["connectx3", "tavor", "arbel"];

pub fn bytes<T: Layout>(value: &T) -> Vec<u8> {
    let mut bytes = vec![0; T::SIZE];
    value.write_to(&mut bytes);
    bytes
}

pub fn all_rights() -> Mpt {
    Mpt::zeroed()
        .with_region(true)
        .with_pd(PD)
        .with_local_read(true)
        .with_local_write(true)
        .with_remote_read(true)
        .with_remote_write(true)
        .with_atomic(true)
        .with_bind(true)
}

pub struct Host {
    pub world: Rc<RefCell<World>>,
    pub chip: Chip,
    pub index: usize,
    pub interrupts: Arc<AtomicUsize>,
    pub outbox: u64,
    /// Changes the context with which each QP is connected.
    pub tune: fn(hca::qp::QpContext) -> hca::qp::QpContext,
    inbox: u64,
    /// The address of the first context table: 0 in ICM, or the start of DDR.
    origin: u64,
    firmware: QueryFw,
    toggle: bool,
    free_ram: u64,
    free_mtt: u64,
    serial: u32,
    pub eq: Option<Region>,
    pub(super) eqn: u8,
    eq_stride: usize,
    events_seen: u32,
    pub(super) qp0: Option<(Qp, Region)>,
}

/// What such an adapter offers.
pub fn caps(config: &str) -> DeviceCaps {
    let mut host = Host::alone(config);
    host.start_firmware();
    host.caps()
}

impl Host {
    pub fn new(world: &Rc<RefCell<World>>, index: usize, config: &str) -> Self {
        let interrupts = Arc::new(AtomicUsize::new(0));
        let count = interrupts.clone();
        world
            .borrow_mut()
            .fabric
            .function(index)
            .set_intx(Some(Box::new(move || {
                count.fetch_add(1, Ordering::Relaxed);
            })));
        let chip = match config.split(',').next() {
            Some("tavor") => Chip::Tavor,
            Some("arbel") => Chip::Arbel,
            _ => Chip::ConnectX,
        };
        let inbox = RAM + TABLES_SIZE;
        Self {
            world: world.clone(),
            chip,
            index,
            interrupts,
            tune: |context| context,
            inbox,
            outbox: inbox + PAGE_SIZE as u64,
            origin: 0,
            firmware: QueryFw::zeroed(),
            toggle: false,
            free_ram: inbox + 2 * PAGE_SIZE as u64,
            free_mtt: FIRST_FREE_MTT,
            serial: 0,
            eq: None,
            eqn: 0,
            eq_stride: Eqe::SIZE,
            events_seen: 0,
            qp0: None,
        }
    }

    pub fn alone(config: &str) -> Self {
        Self::new(&World::new(&[config]), 0, config)
    }

    pub fn lid(&self) -> u16 {
        self.index as u16 + 1
    }

    pub fn wait(&self, time: Duration) {
        self.world.borrow_mut().wait(time);
    }

    pub fn violations(&self) -> Vec<Rule> {
        self.world.borrow_mut().violations()
    }

    /// A number for an object, above those that any chip reserves.
    pub(super) fn number(&mut self) -> u32 {
        self.serial += 1;
        1024 + 128 + self.serial
    }

    pub fn allocate(&mut self, pages: usize) -> u64 {
        self.free_ram += (pages * PAGE_SIZE) as u64;
        self.free_ram - (pages * PAGE_SIZE) as u64
    }

    fn act(&self, bar: Option<u8>, offset: usize, data: &[u8]) {
        self.world.borrow_mut().apply(Action {
            adapter: self.index,
            bar,
            offset,
            data: data.into(),
        });
    }

    pub fn poke(&self, address: u64, data: &[u8]) {
        self.act(None, (address - RAM) as usize, data);
    }

    pub fn peek(&self, address: u64, length: usize) -> Vec<u8> {
        let mut data = vec![0; length];
        let ram = &self.world.borrow().rams[self.index];
        ram.as_volatile_slice()
            .read_slice(&mut data, (address - RAM) as usize)
            .unwrap();
        data
    }

    pub fn write(&self, region: &Region, offset: usize, data: &[u8]) {
        let (head, tail) = data.split_at(data.len().min(PAGE_SIZE - offset % PAGE_SIZE));
        self.poke(region.address(offset), head);
        if !tail.is_empty() {
            self.write(region, offset + head.len(), tail);
        }
    }

    pub fn read(&self, region: &Region, offset: usize, length: usize) -> Vec<u8> {
        (offset..offset + length)
            .flat_map(|offset| self.peek(region.address(offset), 1))
            .collect()
    }

    pub fn write_register(&self, offset: usize, value: u32) {
        self.act(Some(CONTROL_BAR), offset, &value.to_be_bytes());
    }

    pub fn read_register(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut data = vec![0; length];
        self.world
            .borrow_mut()
            .fabric
            .read_bar(self.index, CONTROL_BAR, offset, &mut data);
        data
    }

    pub fn read_config(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut data = vec![0; length];
        let world = self.world.borrow();
        world.fabric.read_config(self.index, offset, &mut data);
        data
    }

    pub fn write_config(&self, offset: usize, data: &[u8]) {
        let mut world = self.world.borrow_mut();
        world.fabric.write_config(self.index, offset, data);
    }

    /// Writes a line to the fault console a word at a time, and returns the answer.
    pub fn ask(&self, line: &str) -> String {
        let line = format!("{line}\n");
        for (offset, word) in FAULT_CONSOLE.step_by(4).zip(line.as_bytes().chunks(4)) {
            self.write_config(offset, word);
        }
        let answer = String::from_utf8(self.read_config(FAULT_CONSOLE.start, FAULT_CONSOLE.len()));
        answer.unwrap().split_once('\n').unwrap().0.into()
    }

    pub fn inject(&self, fault: &str) {
        let answer = self.ask(fault);
        assert!(answer.starts_with("ok "), "{answer}");
    }

    /// Resets the adapter, and restores its Command register as drivers do.
    pub fn reset(&self) {
        self.write_register(registers::RESET, registers::RESET_VALUE);
        self.write_config(4, &[6, 0]);
    }

    pub fn ring(&self, uar: u32, offset: usize, doorbell: &impl Layout) {
        self.act(
            Some(UAR_BAR),
            uar as usize * PAGE_SIZE + offset,
            &bytes(doorbell),
        );
    }

    /// Starts a command. Both mailboxes are the host's own, unless `hcr` has an input.
    pub fn post(&mut self, hcr: Hcr, inbox: &[u8]) {
        self.toggle ^= self.chip == Chip::ConnectX;
        self.poke(self.inbox, inbox);
        let hcr = hcr
            .with_input(if inbox.is_empty() {
                hcr.input()
            } else {
                self.inbox
            })
            .with_output(self.outbox)
            .with_control(hcr.control().with_go(true).with_toggle(self.toggle));
        self.act(Some(CONTROL_BAR), registers::HCR, &hcr.to_bytes());
    }

    /// Runs a command by polling, and returns its immediate result.
    pub fn run(&mut self, hcr: Hcr, inbox: &[u8]) -> Result<u64, Status> {
        self.post(hcr, inbox);
        let hcr = Hcr::read_from(&self.read_register(registers::HCR, Hcr::SIZE));
        assert!(!hcr.control().go());
        match hcr.control().status() {
            Status::OK => Ok(hcr.output()),
            status => Err(status),
        }
    }

    pub fn must(&mut self, opcode: Opcode, object: u32, inbox: &[u8]) -> u64 {
        let result = self.run(command(opcode, 0, object), inbox);
        result.unwrap_or_else(|status| {
            panic!(
                "{opcode}: {status}: {:?}",
                self.world.borrow_mut().fabric.take_violations()
            )
        })
    }

    /// Checks that a command is refused, and that it breaks `rule`.
    #[track_caller]
    pub fn must_break(&mut self, rule: Rule, opcode: Opcode, object: u32, inbox: &[u8]) {
        let result = self.run(command(opcode, 0, object), inbox);
        assert_eq!((result.is_err(), self.violations()), (true, vec![rule]));
    }

    pub fn open_port(&mut self, port: u32) {
        self.must(Opcode::INIT_PORT, port, &InitPort::zeroed().to_bytes());
    }

    pub fn output<T: Layout>(&self) -> T {
        T::read_from(&self.peek(self.outbox, T::SIZE))
    }

    pub fn map(&mut self, opcode: Opcode, icm_address: u64, log_pages: u8) {
        // Only MPTs, MTTs and records are ever stored, so the rest can share the same pages.
        let mapping = Mapping::zeroed()
            .with_icm_address(icm_address)
            .with_frame(RAM >> 12);
        self.must(opcode, 1, &mapping.with_log_pages(log_pages).to_bytes());
    }

    pub fn start_firmware(&mut self) {
        self.must(Opcode::QUERY_FW, 0, &[]);
        self.firmware = self.output();
        if self.chip == Chip::Tavor {
            self.must(Opcode::SYS_EN, 0, &[]);
            self.must(Opcode::QUERY_DDR, 0, &[]);
            self.origin = self.output::<ih::Ddr>().start();
            return;
        }
        self.map(Opcode::MAP_FA, 0, 11);
        self.must(Opcode::RUN_FW, 0, &[]);
        self.run(
            command(Opcode::SET_ICM_SIZE, 0, 0).with_input(2 * CMPT),
            &[],
        )
        .unwrap();
        self.map(Opcode::MAP_ICM_AUX, 0, 12);
        self.map(Opcode::MAP_ICM, 0, 10);
        (0..4).for_each(|part| self.map(Opcode::MAP_ICM, CMPT + (part << 30), 5));
    }

    pub fn tables(&self) -> InitHca {
        let at = |offset| self.origin + offset;
        let connectx = self.chip == Chip::ConnectX;
        InitHca::zeroed()
            .with_version(cx::INIT_HCA_VERSION)
            .with_address_vector_port_check(true)
            .with_qp_base(at(0))
            .with_log_qps(11)
            .with_alt_base(at(0x8_0000))
            .with_aux_base(at(0xa_0000))
            .with_responder_base(at(0xb_0000))
            .with_cq_base(at(CQ_TABLE))
            .with_log_cqs(8)
            .with_srq_base(at(0x11_0000))
            .with_log_srqs(8)
            .with_eq_base(at(0x1c_0000))
            .with_log_eqs(5)
            .with_group_base(at(0x13_0000))
            .with_log_group_entry_size(8)
            .with_group_hash_size(if connectx { 3 } else { 8 })
            .with_log_groups(4)
            .with_mpt_base(at(MPT_TABLE))
            .with_log_mpts(11)
            .with_mtt_base(at(MTT_TABLE))
            .with_cmpt_base(CMPT)
            .with_eec_base(at(0x19_0000))
            .with_uar_scratch_base(at(0x1a_0000))
            .with_uar_context_base(at(RECORDS))
            .with_log_uars(8)
    }

    pub fn caps(&mut self) -> DeviceCaps {
        self.must(Opcode::QUERY_DEV_CAP, 0, &[]);
        self.output()
    }

    /// The tables, and a request for all that firmware offers.
    pub fn init_hca(&mut self) -> InitHca {
        let caps = self.caps();
        let tables = match caps.system_eqs() {
            count @ 1.. if self.chip == Chip::ConnectX => self
                .tables()
                .with_log_eqs(cx::LOG_EQS_OF_SYSTEM)
                .with_system_eqs(count),
            _ => self.tables(),
        };
        tables
            .with_cqe_64(caps.cqe_64())
            .with_eqe_64(caps.eqe_64())
            .with_recoverable_error_events(caps.recoverable_error_events())
            .with_ipoib_checksum(caps.ipoib_checksum())
            .with_windows(caps.windows() && self.chip == Chip::ConnectX)
    }

    pub fn boot(self) -> Self {
        self.boot_with(|init| init)
    }

    pub fn boot_with(mut self, adjust: impl FnOnce(InitHca) -> InitHca) -> Self {
        self.start_firmware();
        let (caps, init) = (self.caps(), adjust(self.init_hca()));
        self.must(Opcode::INIT_HCA, 0, &init.to_bytes());
        self.eqn = caps.reserved_uars() * cx::EQS_PER_UAR as u8;
        if init.system_eqs() != 0 {
            self.must(Opcode::QUERY_FUNC, 0, &[]);
            self.eqn = self.output::<cx::QueryFunc>().reserved_eqs() as u8;
        }

        self.eq_stride = Eqe::SIZE << u8::from(init.eqe_64());
        let ring = self.entry_ring(LOG_EQ_SIZE, self.eq_stride);
        let context = match self.chip {
            Chip::ConnectX => bytes(
                &cx::EqContext::zeroed()
                    .with_log_size(LOG_EQ_SIZE)
                    .with_pages(ring.pages()),
            ),
            _ => {
                let context = ih::EqContext::zeroed()
                    .with_translated(true)
                    .with_tavor_pd(PD)
                    .with_arbel_pd(PD);
                bytes(&context.with_log_size(LOG_EQ_SIZE).with_key(ring.key))
            }
        };
        self.must(Opcode::SW2HW_EQ, self.eqn.into(), &context);
        self.run(
            command(Opcode::MAP_EQ, 0, self.eqn.into()).with_input(u64::MAX),
            &[],
        )
        .unwrap();
        self.eq = Some(ring);
        self
    }

    /// A ring for events or completions, with every slot the adapter's.
    pub(super) fn entry_ring(&mut self, log_size: u8, stride: usize) -> Region {
        let ring = self.register((stride << log_size).div_ceil(PAGE_SIZE));
        if self.chip != Chip::ConnectX {
            self.write(
                &ring,
                0,
                &Eqe::zeroed()
                    .with_owner(true)
                    .to_bytes()
                    .repeat(1 << log_size),
            );
        }
        ring
    }

    pub fn register(&mut self, pages: usize) -> Region {
        self.register_as(pages, all_rights())
    }

    pub fn register_as(&mut self, pages: usize, mpt: Mpt) -> Region {
        let last_page = self.allocate(pages) + ((pages - 1) * PAGE_SIZE) as u64;
        let mtt = self.free_mtt
            + if self.chip == Chip::ConnectX {
                0
            } else {
                self.origin + MTT_TABLE
            };
        let count = pages.next_multiple_of(2);
        self.free_mtt += (pages.next_multiple_of(MTT_SEGMENT) * Mtt::SIZE) as u64;
        let mut region = Region {
            key: 0,
            mtt,
            last_page,
        };

        let mut entries = bytes(&WriteMtt::zeroed().with_mtt_address(mtt));
        entries.extend(
            (0..pages).flat_map(|page| Mtt::new(region.address(page * PAGE_SIZE)).to_bytes()),
        );
        entries.extend([0; Mtt::SIZE]);
        self.must(Opcode::WRITE_MTT, count as u32, &entries);

        let index = self.number();
        let state = if mpt.state() == MptState::FREE {
            MptState::FREE
        } else {
            MptState::SOFTWARE
        };
        let mpt = mpt
            .with_state(state)
            .with_key(index)
            .with_mtt_address(mtt)
            .with_page_shift(12);
        self.must(
            Opcode::SW2HW_MPT,
            index,
            &mpt.with_length((pages * PAGE_SIZE) as u64).to_bytes(),
        );
        region.key = if self.chip == Chip::Tavor {
            index
        } else {
            index_to_key(index)
        };
        region
    }

    /// ConnectX and Arbel: where an entry of the MPT lies in RAM.
    pub fn mpt_address(&self, index: u32) -> u64 {
        RAM + MPT_TABLE + u64::from(index) * Mpt::SIZE as u64
    }

    /// Takes the new events, and arms the EQ.
    pub fn events(&mut self) -> Vec<Eqe> {
        let (ring, size) = (self.eq.unwrap(), 1 << LOG_EQ_SIZE);
        let mut events = Vec::new();
        loop {
            let offset = ((self.events_seen % size) as usize + 1) * self.eq_stride - Eqe::SIZE;
            let event = Eqe::read_from(&self.read(&ring, offset, Eqe::SIZE));
            if event.owner() != (self.chip == Chip::ConnectX && self.events_seen & size != 0) {
                break;
            }
            if self.chip != Chip::ConnectX {
                self.write(&ring, offset, &event.with_owner(true).to_bytes());
            }
            if self.chip == Chip::Tavor && event.kind() == EventType::COMPLETION {
                self.tavor_eq(ih::EqCommand::DISARM_CQ, event.object());
            }
            self.events_seen += 1;
            events.push(event);
        }
        match self.chip {
            Chip::ConnectX => {
                let doorbell = cx::EqDoorbell::zeroed()
                    .with_arm(true)
                    .with_consumer_index(self.events_seen);
                self.ring(0, cx::eq_doorbell(self.eqn), &doorbell);
            }
            Chip::Tavor => {
                self.tavor_eq(ih::EqCommand::SET_CONSUMER_INDEX, self.events_seen % size);
                self.tavor_eq(ih::EqCommand::ARM, 0);
            }
            Chip::Arbel => {
                let offset = |address: u64| address as usize % registers::CONTROL_SIZE;
                let index = offset(self.firmware.eq_consumer_indices())
                    + usize::from(self.eqn) * ih::EQ_CONSUMER_INDEX_STRIDE;
                self.write_register(index, self.events_seen);
                self.write_register(offset(self.firmware.eq_arm()) + 4, 1 << self.eqn);
            }
        }
        events
    }

    pub fn event_kinds(&mut self) -> Vec<EventType> {
        self.events().iter().map(Eqe::kind).collect()
    }

    fn tavor_eq(&self, command: ih::EqCommand, parameter: u32) {
        let doorbell = ih::EqDoorbell::zeroed()
            .with_command(command)
            .with_eqn(self.eqn);
        self.ring(UAR, ih::EQ_DOORBELL, &doorbell.with_parameter(parameter));
    }
}

pub fn command(opcode: Opcode, modifier: u8, object: u32) -> Hcr {
    let control = HcrControl::zeroed()
        .with_opcode(opcode)
        .with_modifier(modifier);
    Hcr::zeroed()
        .with_input_modifier(object)
        .with_control(control)
}
