// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The send side: from a work request to a message, and from the response to a completion.

use std::time::Duration;

use hca::{
    connectx::{Diagnostics, InvalidateSegment, LsoSegment, MaskedAtomicSegment, PREFETCH_SIZE},
    packet::{self, Bth, Deth, Grh, Lrh},
    qp::{AddressVector, QpState, Service},
    wqe::{AtomicSegment, DatagramSegment, SendOpcode, Syndrome, UNIT},
    Layout,
};

use super::{
    migration::Route,
    offload::{self, TcpSegment},
    qp::Attempts,
    segments::Segments,
    Qp, Wqe,
};
use crate::{
    adapter::{Adapter, Device, Fault, Outcome},
    bus::Buffer,
    chip::Family,
    config::Quirk,
    subnet::{mtu_bytes, Atomic, Extra, Message, Operation, Payload, Response},
};

/// The RNR retry count that never runs out.
const RETRY_FOR_EVER: u8 = 7;
/// Shorter waits would only keep the host busy.
const SHORTEST_RNR_WAIT: Duration = Duration::from_micros(100);
/// The longest headers that software builds, with immediate data and the CRC.
const MAX_OVERHEAD: usize = Lrh::SIZE + Grh::SIZE + Bth::SIZE + Deth::SIZE + 4 + packet::ICRC_SIZE;

/// The bytes of a read request after its control segment, where firmware keeps 512 in all.
const MAX_SHORT_READ: usize = 512 - UNIT;

/// A request whose message is on its way.
pub(crate) struct Request {
    pub(crate) port: u8,
    wqe: Wqe,
    sequel: Sequel,
}

/// What follows a message that succeeds.
enum Sequel {
    Complete,
    /// The result of a read or an atomic goes here.
    Store(Buffer),
    /// The next datagram of a large send.
    NextFrame,
}

fn rnr_wait(code: u8) -> Duration {
    // Each code is about 1.4 times the one before it, and 0 comes after 31.
    let step = if code == 0 { 32 } else { code };
    SHORTEST_RNR_WAIT.max(Duration::from_micros(
        (10 + 5 * u64::from(step % 2)) << (step / 2),
    ))
}

impl Adapter {
    /// Gives a QP its turn, and returns the message that it wants to send, if any.
    pub(crate) fn start_request(&mut self, qpn: u32) -> Option<(Request, Message)> {
        let device = &mut self.device;
        let qp = self
            .qps
            .get_mut(qpn)
            .filter(|_| device.memory.bus.mastering)?;
        qp.attempts.waiting = false;
        let started = match qp.state() {
            QpState::RTS | QpState::SQ_DRAINING => qp.start(device),
            QpState::SQ_ERROR | QpState::ERROR => qp.flush(device).map(|()| None),
            _ => Ok(None),
        };
        started.unwrap_or_else(|fault| {
            qp.lose_queues(device, fault);
            None
        })
    }

    pub(crate) fn finish_request(
        &mut self,
        qpn: u32,
        request: Request,
        message: &Message,
        response: Response,
    ) {
        let Some(qp) = self.qps.get_mut(qpn) else {
            return;
        };
        if let Err(fault) = qp.finish(&mut self.device, request, message, response) {
            qp.lose_queues(&mut self.device, fault);
        }
    }
}

impl Qp {
    fn start(&mut self, device: &mut Device) -> Result<Option<(Request, Message)>, Fault> {
        let Some(sq) = &mut self.resources.sq else {
            return Ok(None);
        };
        let Some(wqe) = sq.peek(&device.memory)? else {
            return Ok(None);
        };
        if self.attempts.timeouts > self.context.retry_count() && self.is_armed() {
            self.migrate(device);
        }
        device.tracer.line(format_args!(
            "request {} {} qpn={:#x} size={:#x} fence={:#x} big_header={:#x}",
            self.context.service(),
            wqe.opcode,
            self.number,
            wqe.body.len(),
            u8::from(wqe.fence),
            u8::from(wqe.big_header)
        ));
        device.tracer.input(wqe.flags);
        match self.prepare(device, &wqe) {
            Ok(Some((message, sequel))) => {
                self.attempts.started = true;
                let port = self.port();
                return Ok(Some((Request { port, wqe, sequel }, message)));
            }
            Ok(None) => self.succeed(device, &wqe, 0)?,
            Err(syndrome) => self.fail_send(device, syndrome)?,
        }
        Ok(None)
    }

    fn finish(
        &mut self,
        device: &mut Device,
        request: Request,
        message: &Message,
        response: Response,
    ) -> Result<(), Fault> {
        let counter = match response {
            Response::NotReady(_) => Some(Diagnostics::FIELD.sq_num_rnr),
            Response::OutOfSequence => Some(Diagnostics::FIELD.sq_num_oos),
            Response::Silence => Some(Diagnostics::FIELD.sq_num_to),
            _ => None,
        };
        if let Some(counter) = counter.filter(|_| self.is_reliable()) {
            device.errors.count(request.port, counter);
        }

        match response {
            _ if !self.is_reliable() => {}
            Response::Ack { data, migrated } => {
                let route = Route {
                    port: request.port,
                    own_lid: message.slid,
                    peer_lid: message.dlid,
                };
                if !self.follow_peer(device, route, migrated) {
                    return self.finish(device, request, message, Response::Silence);
                }
                if let Sequel::Store(sink) = &request.sequel {
                    data.copy_to(sink, 0);
                }
            }
            Response::Nak(syndrome) => return self.fail_send(device, syndrome),
            Response::NotReady(_) if self.attempts.not_ready >= self.paths.rnr_retry => {
                return self.fail_send(device, Syndrome::RNR_RETRY_EXCEEDED)
            }
            Response::NotReady(code) => {
                self.attempts.not_ready += u8::from(self.paths.rnr_retry != RETRY_FOR_EVER);
                self.attempts.timeouts = 0;
                self.wait(device, Some(rnr_wait(code)));
                return Ok(());
            }
            Response::OutOfSequence | Response::Silence => {
                let exponent = self.paths.primary.ack_timeout;
                let timeout = (exponent > 0).then(|| Duration::from_nanos(4096 << exponent));
                self.attempts.timeouts += 1;
                self.wait(
                    device,
                    if matches!(response, Response::Silence) {
                        timeout
                    } else {
                        Some(Duration::ZERO)
                    },
                );
                return Ok(());
            }
        }
        self.context = self.context.with_send_psn(message.next_psn());
        if let Sequel::NextFrame = request.sequel {
            self.attempts.frames += 1;
            self.wake(device);
            return Ok(());
        }
        self.succeed(device, &request.wqe, message.length() as u32)
    }

    /// Holds the send queue for `time`, or until the QP fails or is reset.
    fn wait(&mut self, device: &mut Device, time: Option<Duration>) {
        // A QP that sends to itself may have failed as the responder.
        if self.state() == QpState::ERROR {
            return;
        }
        self.attempts.waiting = true;
        if let Some(time) = time {
            device.schedule.set(self.number, device.now + time);
        }
    }

    fn succeed(&mut self, device: &mut Device, wqe: &Wqe, length: u32) -> Result<(), Fault> {
        if let Some(sq) = &mut self.resources.sq {
            sq.advance(&device.memory)?;
        }
        self.attempts = Attempts::default();
        self.wake(device);
        if wqe.flags.signaled() || self.resources.signal_all {
            self.complete(
                device,
                self.context.send_cqn(),
                wqe.id,
                Outcome::Sent {
                    opcode: wqe.opcode,
                    length,
                },
            );
        }
        self.finish_draining(device);
        Ok(())
    }

    fn fail_send(&mut self, device: &mut Device, syndrome: Syndrome) -> Result<(), Fault> {
        log::debug!(
            "hca{}: a send on QP {:#x} failed: {syndrome}",
            device.index,
            self.number
        );
        if self.is_reliable() {
            self.fail(device, None);
        } else {
            self.context = self.context.with_state(QpState::SQ_ERROR);
            self.attempts = Attempts::default();
            self.wake(device);
        }
        self.retire(device, true, syndrome).map(drop)
    }

    /// Builds a request's message, or carries the request out if it needs none.
    fn prepare(
        &self,
        device: &mut Device,
        wqe: &Wqe,
    ) -> Result<Option<(Message, Sequel)>, Syndrome> {
        use SendOpcode as Op;

        if self.attempts.timeouts > self.context.retry_count() {
            return Err(Syndrome::RETRY_EXCEEDED);
        }
        let caps = &device.caps;
        let (connected, reliable) = (!self.is_datagram(), self.is_reliable());
        let allowed = match wqe.opcode {
            Op::NOP | Op::SEND | Op::SEND_IMMEDIATE => true,
            Op::WRITE | Op::WRITE_IMMEDIATE => connected,
            Op::READ => {
                reliable
                    && (wqe.body.len() <= MAX_SHORT_READ
                        || !device.config.has_quirk(Quirk::ShortReads))
            }
            Op::COMPARE_SWAP | Op::FETCH_ADD => reliable && caps.atomics(),
            Op::MASKED_COMPARE_SWAP | Op::MASKED_FETCH_ADD => {
                reliable && caps.atomics() && device.config.family() == Family::ConnectX
            }
            Op::BIND_WINDOW => connected && caps.windows(),
            Op::SEND_INVALIDATE => reliable && caps.remote_invalidate(),
            Op::LOCAL_INVALIDATE => connected && caps.local_invalidate(),
            Op::FAST_REGISTER => {
                connected && caps.fast_registration() && self.resources.fast_registration
            }
            Op::LSO => {
                self.context.service() == Service::UD
                    && caps.log_max_lso_size() != 0
                    && !device.config.has_quirk(Quirk::RevisionA0)
            }
            _ => false,
        };
        if !allowed {
            return Err(Syndrome::LOCAL_QP_OPERATION);
        }

        let mut segments = Segments::new(&wqe.body, device);
        let (who, memory) = (self.requester(), &device.memory);
        let changed = match wqe.opcode {
            Op::NOP => Ok(()),
            Op::BIND_WINDOW => memory.bind(who, &segments.take()?),
            Op::FAST_REGISTER => memory.fast_register(who, &segments.take()?),
            Op::LOCAL_INVALIDATE => {
                memory.invalidate(who, segments.take::<InvalidateSegment>()?.key(), false)
            }
            _ if self.special.is_some() => {
                let message = self.raw_message(device, wqe)?;
                return Ok(message.map(|message| (message, Sequel::Complete)));
            }
            _ => return self.message(device, wqe).map(Some),
        };
        changed
            .map(|()| None)
            .map_err(|fault| device.blame(fault, Syndrome::WINDOW_BIND))
    }

    fn destination(
        &self,
        device: &mut Device,
        segments: &mut Segments,
    ) -> Result<DatagramSegment, Syndrome> {
        if !self.is_datagram() {
            let connection = DatagramSegment::zeroed().with_address(self.paths.primary.address);
            return Ok(connection.with_qpn(self.context.remote_qpn()));
        }
        let segment = segments.bytes(DatagramSegment::SIZE)?;
        let found = device
            .front_end
            .decode_datagram(&device.memory, self.requester(), segment);
        let destination = found.map_err(|fault| device.blame(fault, Syndrome::LOCAL_PROTECTION))?;
        let address = device.tracer.input(destination).address();
        let wrong_port = device.init.address_vector_port_check() && address.port() != self.port();
        let wrong_gid = !address.has_grh()
            && !address.dgid().ends_with(&[2])
            && device.config.has_quirk(Quirk::GidWithoutGrh);
        if wrong_port || wrong_gid || address.pd() != self.resources.pd {
            return Err(Syndrome::LOCAL_QP_OPERATION);
        }
        Ok(match destination.qkey() & packet::USE_OWN_QKEY {
            0 => destination,
            _ => destination.with_qkey(self.context.qkey()),
        })
    }

    fn message(&self, device: &mut Device, wqe: &Wqe) -> Result<(Message, Sequel), Syndrome> {
        let (mut segments, who) = (Segments::new(&wqe.body, device), self.requester());
        let destination = self.destination(device, &mut segments)?;
        let operation = operation(wqe, &mut segments)?;
        let mtu = mtu_bytes(self.context.mtu());
        let limit = (1 << self.context.log_max_message()).min(if self.is_datagram() {
            mtu as u64
        } else {
            u64::MAX
        });
        let (mut payload, sequel) = match operation {
            Operation::Read(_, length) if length as u64 > limit => {
                return Err(Syndrome::LOCAL_LENGTH)
            }
            Operation::Read(_, length) => (
                Payload::default(),
                Sequel::Store(segments.scatter(device, who, length)?),
            ),
            Operation::Atomic(..) => (
                Payload::default(),
                Sequel::Store(segments.scatter(device, who, size_of::<u64>())?),
            ),
            _ if wqe.opcode == SendOpcode::LSO => self.next_frame(device, wqe, segments)?,
            _ => (segments.gather(device, who, limit)?, Sequel::Complete),
        };
        let (ip, transport) = (wqe.flags.ip_checksum(), wqe.flags.transport_checksum());
        if (ip || transport) && self.offloads_checksums(device) {
            let mut frame = payload.to_vec();
            offload::fill_checksums(&mut frame, ip, transport);
            payload = Payload::Bytes(frame);
        }

        let address = destination.address();
        let port = device
            .agent
            .port(self.port())
            .ok_or(Syndrome::LOCAL_QP_OPERATION)?;
        let message = Message {
            dlid: address.dlid(),
            slid: port.source_lid(address.source_path_bits()),
            service_level: address.service_level(),
            management: false,
            grh: address
                .has_grh()
                .then(|| grh(&address, port.gid(address.gid_index()), operation, &payload)),
            mtu,
            service: self.context.service(),
            pkey: port.pkey(self.paths.primary.pkey_index),
            qpn: destination.qpn(),
            source_qpn: self.number,
            psn: self.context.send_psn(),
            solicited: wqe.flags.solicited(),
            migrated: self.is_migrated(),
            qkey: destination.qkey(),
            srqn: wqe.flags.srqn(),
            operation,
            payload,
        };
        Ok((message, sequel))
    }

    /// Cuts the next datagram from a large send.
    fn next_frame(
        &self,
        device: &mut Device,
        wqe: &Wqe,
        mut segments: Segments,
    ) -> Result<(Payload, Sequel), Syndrome> {
        let lso = device.tracer.input(LsoSegment::read_from(segments.rest));
        let (header_size, step) = (
            usize::from(lso.header_size()),
            usize::from(lso.segment_size()),
        );
        let end = LsoSegment::SIZE + header_size;
        let mut frame = segments.bytes(end.next_multiple_of(UNIT))?[LsoSegment::SIZE..end].to_vec();
        if step == 0 || wqe.big_header != (end > PREFETCH_SIZE) {
            return Err(Syndrome::LOCAL_QP_OPERATION);
        }
        if header_size + step > mtu_bytes(self.context.mtu()) {
            return Err(Syndrome::LOCAL_LENGTH);
        }

        let log_limit = self
            .context
            .log_max_message()
            .min(device.caps.log_max_lso_size());
        let data = segments.gather(device, self.requester(), 1 << log_limit)?;
        let (index, offset) = (self.attempts.frames, self.attempts.frames * step);
        let is_last = offset + step >= data.len();
        data.append_to(&mut frame, offset, step);
        offload::adapt_headers(
            &mut frame,
            &TcpSegment {
                index,
                offset,
                is_last,
            },
        )
        .ok_or(Syndrome::LOCAL_QP_OPERATION)?;
        let sequel = if is_last {
            Sequel::Complete
        } else {
            Sequel::NextFrame
        };
        Ok((Payload::Bytes(frame), sequel))
    }

    /// The message of QP0 or QP1, whose request holds a whole packet, unless the port drops it.
    fn raw_message(&self, device: &mut Device, wqe: &Wqe) -> Result<Option<Message>, Syndrome> {
        let mtu = mtu_bytes(self.context.mtu());
        let bytes = Segments::new(&wqe.body, device)
            .gather(device, self.requester(), (mtu + MAX_OVERHEAD) as u64)?
            .to_vec();
        let parsed = parse_packet(Segments::new(&bytes, device), wqe)
            .filter(|message| Some(message.source_qpn) == self.special);
        let Some(mut message) = parsed else {
            let headers = &bytes[..bytes.len().min(MAX_OVERHEAD)];
            let violation = violation!(
                BadHeader,
                "QP {:#x} sent {:x?} and {headers:02x?}",
                self.number,
                wqe.flags
            );
            return Err(device.blame(violation.into(), Syndrome::LOCAL_QP_OPERATION));
        };
        let port = device.agent.port(self.port());
        let port = port.ok_or(Syndrome::LOCAL_QP_OPERATION)?;
        if !wqe.flags.keep_source_lid() {
            message.slid = port.source_lid(message.slid as u8);
        }
        // ConnectX leaves the lane to software, whose copy of the table may lag behind a change.
        let wrong_lane = device.config.family() == Family::ConnectX
            && !message.management
            && Lrh::read_from(&bytes).virtual_lane() != port.virtual_lane(message.service_level);
        Ok((!wrong_lane).then(|| Message {
            mtu,
            psn: self.context.send_psn(),
            ..message
        }))
    }
}

fn operation(wqe: &Wqe, segments: &mut Segments) -> Result<Operation, Syndrome> {
    let word = wqe.flags.immediate();
    let extra = match wqe.opcode {
        SendOpcode::SEND_IMMEDIATE | SendOpcode::WRITE_IMMEDIATE => Extra::Immediate(word),
        SendOpcode::SEND_INVALIDATE => Extra::Invalidate(word),
        _ => Extra::None,
    };
    if matches!(
        wqe.opcode,
        SendOpcode::SEND
            | SendOpcode::SEND_IMMEDIATE
            | SendOpcode::SEND_INVALIDATE
            | SendOpcode::LSO
    ) {
        return Ok(Operation::Send(extra));
    }

    let remote = segments.take()?;
    let swap = |operands: AtomicSegment, swap_mask, compare_mask| Atomic::CompareSwap {
        compare: operands.compare(),
        compare_mask,
        swap: operands.swap_or_add(),
        swap_mask,
    };
    let atomic = match wqe.opcode {
        SendOpcode::READ => return Ok(Operation::Read(remote, segments.capacity() as usize)),
        SendOpcode::COMPARE_SWAP => swap(segments.take()?, u64::MAX, u64::MAX),
        SendOpcode::MASKED_COMPARE_SWAP => {
            let masked: MaskedAtomicSegment = segments.take()?;
            swap(masked.operands(), masked.swap_mask(), masked.compare_mask())
        }
        SendOpcode::FETCH_ADD | SendOpcode::MASKED_FETCH_ADD => {
            let operands: AtomicSegment = segments.take()?;
            let field_ends = if wqe.opcode == SendOpcode::FETCH_ADD {
                0
            } else {
                operands.compare()
            };
            Atomic::FetchAdd {
                add: operands.swap_or_add(),
                field_ends,
            }
        }
        _ => return Ok(Operation::Write(remote, extra)),
    };
    Ok(Operation::Atomic(remote, atomic))
}

/// The global header. Its length is that of a datagram, since only those show it to software.
fn grh(address: &AddressVector, sgid: [u8; 16], operation: Operation, payload: &Payload) -> Grh {
    let immediate = if matches!(operation, Operation::Send(Extra::Immediate(_))) {
        4
    } else {
        0
    };
    let length =
        Bth::SIZE + Deth::SIZE + immediate + payload.len().next_multiple_of(4) + packet::ICRC_SIZE;
    Grh::zeroed()
        .with_version(packet::GRH_VERSION)
        .with_traffic_class(address.traffic_class())
        .with_flow_label(address.flow_label())
        .with_payload_length(length as u16)
        .with_next_header(packet::GRH_NEXT_IS_BTH)
        .with_hop_limit(address.hop_limit())
        .with_sgid(sgid)
        .with_dgid(address.dgid())
}

/// Reads a datagram that software built, if it is valid and agrees with its request.
fn parse_packet(mut packet: Segments, wqe: &Wqe) -> Option<Message> {
    let words = packet.rest.len().div_ceil(4);
    let lrh: Lrh = packet.take().ok()?;
    let grh = match lrh.next_header() {
        packet::NEXT_IS_GRH => Some(packet.take().ok()?),
        packet::NEXT_IS_BTH => None,
        _ => return None,
    };
    let (bth, deth): (Bth, Deth) = (packet.take().ok()?, packet.take().ok()?);
    let extra = match bth.opcode() {
        packet::UD_SEND => Extra::None,
        packet::UD_SEND_IMMEDIATE => {
            Extra::Immediate(u32::from_be_bytes(packet.bytes(4).ok()?.try_into().ok()?))
        }
        _ => return None,
    };
    let payload = packet
        .bytes(packet.rest.len().checked_sub(packet::ICRC_SIZE)?)
        .ok()?;

    let management = lrh.virtual_lane() == packet::MANAGEMENT_VL;
    let consistent = usize::from(lrh.packet_words()) == words
        && lrh.dlid() == wqe.flags.dlid()
        && management == wqe.flags.vl15()
        && management == (deth.source_qpn() == 0);
    consistent.then(|| Message {
        service_level: lrh.service_level(),
        management,
        grh,
        service: Service::UD,
        pkey: bth.pkey(),
        qpn: bth.qpn(),
        source_qpn: deth.source_qpn(),
        solicited: bth.solicited(),
        qkey: deth.qkey(),
        operation: Operation::Send(extra),
        ..Message::datagram(lrh.slid(), lrh.dlid(), Payload::Bytes(payload.into()))
    })
}
