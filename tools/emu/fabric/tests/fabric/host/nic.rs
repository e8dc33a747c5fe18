// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The minimal driver's Ethernet port, which is port 1 of a ConnectX. Its contexts are mlx4_en's.

use std::{cell::RefCell, rc::Rc};

use hca::{
    command::{Opcode, Status},
    connectx::{
        self as cx, modifier, ControlSegment, CounterValue, Cqe, DropCounters, EthernetSpec,
        FlowRule, FrameCounter, MacEntry, MulticastMode, PortGeneral, PortSetting, QpnCalculation,
        QueryPort, RssContext, RuleType, SpecHeader, SpecType, SteeringGid,
    },
    firmware::InitHca,
    infinihost::RecordKind,
    multicast::{Group, Member},
    qp::{QpContext, QpMailbox, Service},
    wqe::{SendFlags, SendOpcode, UNIT},
    Layout, PAGE_SIZE,
};

use super::{
    driver::{bytes, command, Host, PD, UAR},
    frames::BROADCAST,
    objects::{Cq, DoorbellRecord, Region},
    world::World,
};

pub const RX_DEPTH: u32 = 16;
const RX_BUFFER: usize = 2048;
/// A send WQE takes whole blocks.
const BLOCK: usize = 64;
const TX_BLOCKS: u32 = 1024;
/// The QPNs of RSS targets start here.
const RSS_BASE: u32 = 0x600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    A0,
    B0,
    Managed,
}

pub const MODES: [Mode; 3] = [Mode::A0, Mode::B0, Mode::Managed];

pub struct RxQueue {
    pub qpn: u32,
    pub cq: Cq,
    buffers: Region,
    record: DoorbellRecord,
}

pub struct TxQueue {
    pub qpn: u32,
    pub cq: Cq,
    ring: Region,
    data: Region,
    /// In blocks.
    produced: u32,
}

pub struct Received {
    pub cqe: Cqe,
    /// As far as the buffer holds them.
    pub bytes: Vec<u8>,
}

pub struct Nic {
    pub host: Host,
    pub mac: u64,
    pub rx: RxQueue,
    pub tx: TxQueue,
    mode: Mode,
    promiscuous_rule: u64,
}

fn context(cq: &Cq, ring: &Region, shared: QpContext) -> cx::QpContext {
    let shared = shared
        .with_service(Service::MLX)
        .with_mtu(7)
        .with_log_sq_stride(2)
        .with_uar(UAR)
        .with_send_cqn(cq.number)
        .with_receive_cqn(cq.number);
    cx::QpContext::zeroed()
        .with_shared(shared)
        .with_pd(PD)
        .with_primary_path(cx::Path::zeroed().with_link_type(cx::LINK_TYPE_ETHERNET))
        .with_pages(ring.pages())
        // An address that nothing may be read from.
        .with_record(0xbad << 40)
}

impl Host {
    pub fn boot_steering(self, mode: Mode) -> Self {
        let with_steering = |init: InitHca| match mode {
            Mode::A0 => init,
            Mode::B0 => init.with_unicast_steering(true),
            Mode::Managed => init
                .with_managed_steering(true)
                .with_rule_base(init.group_base())
                .with_log_rule_entry_size(7)
                .with_log_rules(4),
        };
        self.boot_with(|init| with_steering(init).with_counters(true))
    }

    pub fn set_port(&mut self, setting: PortSetting, inbox: &[u8]) -> Result<u64, Status> {
        let port = setting.input_modifier(1);
        self.run(
            command(Opcode::SET_PORT, modifier::ETHERNET_PORT, port),
            inbox,
        )
    }

    pub fn query_port(&mut self) -> QueryPort {
        self.must(Opcode::QUERY_PORT, 1, &[]);
        self.output()
    }

    /// Attaches a rule for port 1, and returns its handle.
    pub fn attach(&mut self, rule: FlowRule, specs: &[u8]) -> u64 {
        let inbox = [&rule.with_port(1).to_bytes(), specs].concat();
        self.must(Opcode::ATTACH_FLOW, inbox.len() as u32 / 4, &inbox)
    }

    pub fn detach(&mut self, handle: u64) -> Result<u64, Status> {
        self.run(command(Opcode::DETACH_FLOW, 0, 0).with_input(handle), &[])
    }

    fn start_qp(&mut self, qpn: u32, context: cx::QpContext) {
        let mailbox = QpMailbox::zeroed().with_context(context.shared());
        for opcode in [Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP] {
            self.must(opcode, qpn, &mailbox.to_bytes());
        }
    }

    /// A full receive queue, behind one unused block of a send queue.
    pub fn create_rx(
        &mut self,
        qpn: Option<u32>,
        adjust: fn(cx::QpContext) -> cx::QpContext,
    ) -> RxQueue {
        let qpn = qpn.unwrap_or_else(|| self.number());
        let (cq, ring) = (self.create_cq(RX_DEPTH.ilog2() as u8), self.register(1));
        let buffers = self.register(RX_DEPTH as usize * RX_BUFFER / PAGE_SIZE);
        for slot in 0..RX_DEPTH as usize {
            let segment = buffers.local((slot * RX_BUFFER) as u64, RX_BUFFER as u32);
            self.write(&ring, BLOCK + slot * UNIT, &segment.to_bytes());
        }
        let record = self.record(RecordKind::RECEIVE_QUEUE, qpn);
        self.poke(record.address, &RX_DEPTH.to_be_bytes());
        let shared = QpContext::zeroed().with_log_rq_size(RX_DEPTH.ilog2() as u8);
        self.start_qp(
            qpn,
            adjust(context(&cq, &ring, shared).with_record(record.address)),
        );
        RxQueue {
            qpn,
            cq,
            buffers,
            record,
        }
    }

    pub fn create_tx(&mut self) -> TxQueue {
        // BlueFlame needs a number that leaves the bits of VLAN insertion clear.
        let qpn = self.number() & !cx::BLUEFLAME_QPN_CLASH | 0x100;
        let size = TX_BLOCKS as usize * BLOCK;
        let (cq, ring) = (self.create_cq(10), self.register(size / PAGE_SIZE));
        let shared = QpContext::zeroed().with_log_sq_size(TX_BLOCKS.ilog2() as u8);
        self.start_qp(qpn, context(&cq, &ring, shared));
        self.write(&ring, 0, &vec![0xff; size]);
        TxQueue {
            qpn,
            cq,
            ring,
            data: self.register(16),
            produced: 0,
        }
    }
}

impl Nic {
    /// An open port with pause on, which takes its own and the broadcast address.
    pub fn new(world: &Rc<RefCell<World>>, index: usize, config: &str, mode: Mode) -> Self {
        let mut host = Host::new(world, index, config).boot_steering(mode);
        let mut nic = Self {
            mac: host.query_port().mac(),
            rx: host.create_rx(None, |context| context),
            tx: host.create_tx(),
            host,
            mode,
            promiscuous_rule: 0,
        };
        nic.configure(1526, true);
        nic.steer_to(nic.rx.qpn);
        nic.host.open_port(1);
        nic
    }

    pub fn several<const N: usize>(options: &str, mode: Mode) -> [Self; N] {
        let config = format!("connectx3,port1=eth{options}");
        let world = World::new(&[config.as_str(); N]);
        std::array::from_fn(|index| Self::new(&world, index, &config, mode))
    }

    pub fn configure(&mut self, frame_size: u16, pause: bool) {
        let general = PortGeneral::zeroed()
            .with_change_frame_size(true)
            .with_frame_size(frame_size)
            .with_change_tx_pause(true)
            .with_tx_pause(pause);
        self.host
            .set_port(PortSetting::GENERAL, &general.to_bytes())
            .unwrap();
    }

    fn calculate(&mut self, qpn: u32, promiscuous: bool) {
        // The port's own address is entry 1 of the MAC table.
        let calculation = QpnCalculation::zeroed()
            .with_base_qpn(qpn - 1)
            .with_promiscuous(promiscuous)
            .with_promiscuous_qpn(qpn)
            .with_multicast_mode(MulticastMode::DEFAULT)
            .with_multicast_qpn(qpn);
        let inbox = calculation.to_bytes();
        self.host
            .set_port(PortSetting::QPN_CALCULATION, &inbox)
            .unwrap();
    }

    /// Sends the port's own and the broadcast address to a QP. Earlier rules stay.
    pub fn steer_to(&mut self, qpn: u32) {
        if self.mode != Mode::A0 {
            return [self.mac, BROADCAST]
                .into_iter()
                .for_each(|mac| self.claim(mac, qpn));
        }
        let mut table = [MacEntry::zeroed().to_bytes(); cx::MAC_TABLE_ENTRIES];
        table[1] = MacEntry::zeroed()
            .with_valid(true)
            .with_mac(self.mac)
            .to_bytes();
        self.host
            .set_port(PortSetting::MAC_TABLE, table.as_flattened())
            .unwrap();
        self.calculate(qpn, false);
    }

    fn group(gid: [u8; 16], qpn: Option<u32>) -> Vec<u8> {
        let group = Group::zeroed()
            .with_gid(gid)
            .with_protocol(cx::PROTOCOL_ETHERNET)
            .with_member_count(qpn.is_some().into());
        [
            bytes(&group),
            bytes(&Member::zeroed().with_qpn(qpn.unwrap_or(0))),
        ]
        .concat()
    }

    /// Not under A0 steering. Under B0 steering the address gets an overflow entry of its own.
    pub fn claim(&mut self, mac: u64, qpn: u32) {
        if self.mode == Mode::Managed {
            let spec = EthernetSpec::zeroed()
                .with_header(SpecHeader::new(SpecType::ETHERNET))
                .with_destination(mac)
                .with_destination_mask(BROADCAST);
            let rule = FlowRule::zeroed().with_priority(cx::rule_priority::NIC);
            self.host.attach(rule.with_qpn(qpn), &spec.to_bytes());
            return;
        }
        let is_unicast = (mac >> 40) & 1 == 0;
        let gid = SteeringGid::zeroed().with_port(1).with_unicast(is_unicast);
        let gid = gid.with_mac(mac).to_bytes();
        let mut index = self.host.must(Opcode::MGID_HASH, 0, &gid) as u32;
        loop {
            self.host.must(Opcode::READ_MCG, index, &[]);
            let mut entry = self.host.peek(self.host.outbox, 256);
            let found = Group::read_from(&entry);
            if found.member_count() == 0 || found.gid() == gid {
                let mut entry = Self::group(gid, Some(qpn));
                Group::read_from(&entry)
                    .with_next(found.next())
                    .write_to(&mut entry);
                self.host.must(Opcode::WRITE_MCG, index, &entry);
                return;
            }
            let next = index.max(7) + 1;
            found.with_next(next).write_to(&mut entry);
            self.host.must(Opcode::WRITE_MCG, index, &entry);
            index = next;
        }
    }

    pub fn set_promiscuous(&mut self, on: bool) {
        let qpn = self.rx.qpn;
        match self.mode {
            Mode::A0 => self.calculate(qpn, on),
            Mode::B0 => [true, false].into_iter().for_each(|unicast| {
                let entry = cx::default_group(1, unicast);
                let write = command(Opcode::WRITE_MCG, modifier::DEFAULT_GROUP, entry);
                let inbox = Self::group([0; 16], on.then_some(qpn));
                self.host.run(write, &inbox).unwrap();
            }),
            Mode::Managed if on => {
                let rule = FlowRule::zeroed().with_kind(RuleType::ALL_DEFAULT);
                self.promiscuous_rule = self.host.attach(rule.with_qpn(qpn), &[]);
            }
            Mode::Managed => assert_eq!(self.host.detach(self.promiscuous_rule), Ok(0)),
        }
    }

    /// An RSS QP, with the receive queues that it spreads frames over.
    pub fn create_rss(
        &mut self,
        log_qps: u8,
        adjust: impl FnOnce(RssContext) -> RssContext,
    ) -> (u32, Vec<RxQueue>) {
        let qpns = RSS_BASE..RSS_BASE + (1 << log_qps);
        let queues = qpns.map(|qpn| self.host.create_rx(Some(qpn), |it| it));
        let queues: Vec<_> = queues.collect();
        let qp = context(&queues[0].cq, &self.tx.data, QpContext::zeroed()).with_rss(true);
        let rss = RssContext::zeroed()
            .with_qp(qp)
            .with_log_qps(log_qps)
            .with_base_qpn(RSS_BASE)
            .with_udp_base_qpn(RSS_BASE)
            .with_default_qpn(RSS_BASE);
        let qpn = self.host.number();
        self.host.start_qp(qpn, adjust(rss).qp());
        (qpn, queues)
    }

    /// The control segment of a plain send, with a completion.
    pub fn control() -> ControlSegment {
        let flags = SendFlags::zeroed().with_signaled(true).with_solicited(true);
        ControlSegment::zeroed()
            .with_opcode(SendOpcode::SEND)
            .with_flags(flags)
    }

    /// Writes a WQE without ringing a doorbell, and returns it.
    pub fn write_wqe(&mut self, control: ControlSegment, body: &[u8]) -> Vec<u8> {
        let control = control
            .with_size(1 + body.len().div_ceil(UNIT) as u8)
            .with_owner(self.tx.produced & TX_BLOCKS != 0);
        let wqe = [&control.to_bytes(), body].concat();
        for block in wqe.chunks(BLOCK) {
            let offset = (self.tx.produced % TX_BLOCKS) as usize * BLOCK;
            self.host.write(&self.tx.ring, offset, block);
            self.tx.produced += 1;
        }
        // What follows may be the middle of an earlier lap's WQE.
        let stamp = ControlSegment::zeroed().with_owner(self.tx.produced & TX_BLOCKS == 0);
        let offset = (self.tx.produced % TX_BLOCKS) as usize * BLOCK;
        self.host.write(&self.tx.ring, offset, &stamp.to_bytes());
        wqe
    }

    pub fn post(&mut self, control: ControlSegment, body: &[u8]) {
        self.write_wqe(control, body);
        let doorbell = cx::SendDoorbell::zeroed().with_qpn(self.tx.qpn);
        self.host.ring(UAR, cx::SEND_DOORBELL, &doorbell);
    }

    /// Puts `data` in the one send buffer, and returns its data segment.
    pub fn buffer(&self, data: &[u8]) -> Vec<u8> {
        self.host.write(&self.tx.data, 0, data);
        bytes(&self.tx.data.local(0, data.len() as u32))
    }

    /// Takes the completions of sends.
    pub fn sent(&mut self) -> Vec<Cqe> {
        let completions = std::iter::from_fn(|| self.host.poll_one(&mut self.tx.cq));
        completions.map(|wc| Cqe::from_bytes(&wc.entry)).collect()
    }

    /// Sends a frame, and checks that it completes at once.
    #[track_caller]
    pub fn send_with(&mut self, control: ControlSegment, body: &[u8]) {
        self.post(control, body);
        let opcodes: Vec<_> = self.sent().iter().map(Cqe::send_opcode).collect();
        assert_eq!(opcodes, [control.opcode()]);
    }

    #[track_caller]
    pub fn send(&mut self, frame: &[u8]) {
        self.send_with(Self::control(), &self.buffer(frame));
    }

    /// The control segment of a send whose checksums the adapter fills in.
    pub fn offloading() -> ControlSegment {
        let flags = Self::control().flags().with_ip_checksum(true);
        Self::control().with_flags(flags.with_transport_checksum(true))
    }

    pub fn send_large(&mut self, headers: &[u8], mss: u16, data: &[u8]) {
        let lso = cx::LsoSegment::zeroed().with_segment_size(mss);
        let mut body = [
            &lso.with_header_size(headers.len() as u16).to_bytes(),
            headers,
        ]
        .concat();
        body.resize(body.len().next_multiple_of(UNIT), 0);
        body.extend(self.buffer(data));
        let control = Self::offloading().with_opcode(SendOpcode::LSO);
        self.send_with(control.with_big_lso_header(true), &body);
    }

    /// Takes the frames of a receive queue, and fills it again.
    pub fn receive_on(&self, queue: &mut RxQueue) -> Vec<Received> {
        receive(&self.host, queue)
    }

    pub fn receive(&mut self) -> Vec<Received> {
        receive(&self.host, &mut self.rx)
    }

    pub fn frames(&mut self) -> Vec<Vec<u8>> {
        self.receive().into_iter().map(|it| it.bytes).collect()
    }

    /// A part of the output of DUMP_ETH_STATS.
    pub fn statistic<T: Layout>(&mut self, offset: usize) -> T {
        self.host.must(Opcode::DUMP_ETH_STATS, 1, &[]);
        T::read_from(&self.host.peek(self.host.outbox + offset as u64, T::SIZE))
    }

    /// The count of untagged frames.
    pub fn count(&mut self, counter: FrameCounter) -> u64 {
        let offset = counter.offset(cx::UNTAGGED_CLASS);
        self.statistic::<CounterValue>(offset).value()
    }

    pub fn drops(&mut self) -> DropCounters {
        self.statistic(DropCounters::OFFSET)
    }
}

/// Like mlx4_en, it takes CQE n to belong to WQE n.
fn receive(host: &Host, queue: &mut RxQueue) -> Vec<Received> {
    let next = || {
        let slot = (queue.cq.consumed % RX_DEPTH) as usize;
        let cqe = Cqe::from_bytes(&host.poll_one(&mut queue.cq)?.entry);
        let length = RX_BUFFER.min(cqe.length() as usize);
        let bytes = host.peek(queue.buffers.address(slot * RX_BUFFER), length);
        Some(Received { cqe, bytes })
    };
    let frames = std::iter::from_fn(next).collect();
    host.poke(
        queue.record.address,
        &(queue.cq.consumed + RX_DEPTH).to_be_bytes(),
    );
    frames
}
