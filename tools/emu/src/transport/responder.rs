// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The receive side: from a message to memory, a completion and a response.

use hca::{
    connectx::Diagnostics,
    event::EventType,
    packet::{Grh, MULTICAST_QPN, PERMISSIVE_LID},
    qp::{QpState, Service},
    wqe::{RemoteSegment, Syndrome},
};

use super::{migration::Route, offload, segments::Segments, IpReport, Qp, Srq, WorkQueue, Wqe};
use crate::{
    adapter::{Access, Adapter, Arrival, Device, Fault, Outcome, Requester, Table},
    bus::Buffer,
    subnet::{mtu_bytes, Extra, Message, Operation, Payload, Response},
};

/// Sequence numbers less than this far behind the expected one are duplicates.
const DUPLICATE_WINDOW: u32 = 1 << 23;

/// Why a message was not carried out.
enum Rejection {
    OutOfSequence,
    NotReady,
    InvalidRequest,
    Access,
    /// The QP has failed and has said so; the sender gets this status.
    Failed(Syndrome),
    /// The receive queue cannot be read.
    Queue(Fault),
    /// The same of a shared one.
    SharedQueue,
}

impl From<Fault> for Rejection {
    fn from(fault: Fault) -> Self {
        Self::Queue(fault)
    }
}

/// Where a message's receive request comes from, and whose keys and CQ it uses.
#[derive(Clone, Copy)]
struct Target {
    srqn: Option<u32>,
    cqn: u32,
    /// For the keys in a receive request.
    local: Requester,
    /// For the key in the message.
    remote: Requester,
    pkey_index: u8,
}

impl Adapter {
    /// Takes a message that came in by `port`, or that `looped` back without leaving it.
    pub(crate) fn receive(&mut self, port: u8, message: &Message, looped: bool) -> Response {
        let device = &mut self.device;
        let Some(own) = device
            .agent
            .port(port)
            .filter(|_| device.memory.bus.mastering)
        else {
            return Response::Silence;
        };

        if let (Some(grh), true, MULTICAST_QPN) = (message.grh, message.is_multicast(), message.qpn)
        {
            for member in device.groups.members(device.config.family(), grh.dgid()) {
                let blocked =
                    looped && member.block_loopback() && member.qpn() == message.source_qpn;
                if let Some(qp) = self
                    .qps
                    .get_mut(member.qpn())
                    .filter(|qp| qp.is_datagram() && !blocked)
                {
                    qp.receive(device, port, message);
                }
            }
            return Response::Silence;
        }

        let addressed =
            own.has_lid(message.dlid) || (message.management && message.dlid == PERMISSIVE_LID);
        let has_own_gid = message.grh.is_none_or(|grh| own.has_gid(grh.dgid()));
        if !addressed || !has_own_gid || device.intercept(port, message) {
            return Response::Silence;
        }
        let special = Some(message.qpn).filter(|&qpn| qpn <= 1);
        let qpn = match special {
            Some(kind) => device.special_qps[kind as usize].map(|base| base + u32::from(port) - 1),
            None => Some(message.qpn),
        };
        match qpn.and_then(|qpn| self.qps.get_mut(qpn)) {
            Some(qp) if qp.special == special => qp.receive(device, port, message),
            _ => Response::Silence,
        }
    }
}

impl Qp {
    /// Checks the headers. Returns the index of the P_Key that lets the message in.
    fn admit(&mut self, device: &mut Device, port: u8, message: &Message) -> Option<u8> {
        let listening = !matches!(self.state(), QpState::INIT | QpState::ERROR);
        let service = if self.is_datagram() {
            Service::UD
        } else {
            self.context.service()
        };
        let is_qp0 = self.special == Some(0);
        if !listening || message.service != service || message.management != is_qp0 {
            return None;
        }
        let route = Route {
            port,
            own_lid: message.dlid,
            peer_lid: message.slid,
        };
        let on_course = self.is_datagram() || self.follow_peer(device, route, message.migrated);
        if !on_course || port != self.port() {
            return None;
        }
        if is_qp0 {
            return Some(0);
        }

        let port = device.agent.port_mut(port)?;
        let path = &self.paths.primary;
        let pkey_index = port.admit_pkey(
            message.pkey,
            self.special.is_none().then_some(path.pkey_index),
        )?;
        if !self.is_datagram() {
            return (message.slid == path.address.dlid()).then_some(pkey_index);
        }
        if message.qkey != self.context.qkey() {
            port.count_qkey_violation();
            return None;
        }
        Some(pkey_index)
    }

    fn receive(&mut self, device: &mut Device, port: u8, message: &Message) -> Response {
        let Some(pkey_index) = self.admit(device, port, message) else {
            return Response::Silence;
        };
        if !std::mem::replace(&mut self.established, true)
            && self.state() == QpState::RTR
            && !self.is_datagram()
        {
            device.raise_for(EventType::COMMUNICATION_ESTABLISHED, self.number);
        }

        let behind = self.context.receive_psn().wrapping_sub(message.psn) & 0xff_ffff;
        if behind != 0 && self.is_reliable() {
            let counter = match behind {
                DUPLICATE_WINDOW.. => Diagnostics::FIELD.rq_num_oos,
                _ => Diagnostics::FIELD.rq_num_dup,
            };
            device.errors.count(port, counter);
        }
        let result = match (behind, message.operation) {
            _ if behind == 0 || !self.is_reliable() => {
                self.execute(device, message, pkey_index).inspect(|_| {
                    self.context = self.context.with_receive_psn(message.next_psn());
                })
            }
            (DUPLICATE_WINDOW.., _) => Err(Rejection::OutOfSequence),
            (_, Operation::Read(..)) => self.execute(device, message, pkey_index),
            (_, Operation::Atomic(..)) => Ok(Payload::Bytes(self.last_atomic.into())),
            _ => Ok(Payload::default()),
        };
        let response = match result {
            Ok(data) => Response::Ack {
                data,
                migrated: self.is_migrated(),
            },
            Err(rejection) => self.reject(device, rejection),
        };

        // The response goes to the QP's peer, whoever asked.
        if self.is_reliable() && self.context.remote_qpn() == message.source_qpn {
            response
        } else {
            Response::Silence
        }
    }

    fn reject(&mut self, device: &mut Device, rejection: Rejection) -> Response {
        let field = Diagnostics::FIELD;
        match rejection {
            Rejection::NotReady if self.is_datagram() => {
                device.errors.count(0, field.rq_num_udsdprd)
            }
            Rejection::NotReady if self.is_reliable() => {
                device.errors.count(self.port(), field.rq_num_rnr)
            }
            Rejection::InvalidRequest => device.errors.count(self.port(), field.rq_num_rire),
            Rejection::Access => device.errors.count(self.port(), field.rq_num_rae),
            _ => {}
        }
        let (event, syndrome) = match rejection {
            Rejection::Queue(fault) => {
                self.lose_queues(device, fault);
                return Response::Nak(Syndrome::REMOTE_OPERATION);
            }
            Rejection::SharedQueue => {
                self.fail(device, Some(EventType::QP_FATAL));
                return Response::Nak(Syndrome::REMOTE_OPERATION);
            }
            Rejection::Failed(syndrome) => return Response::Nak(syndrome),
            _ if !self.is_reliable() => return Response::Silence,
            Rejection::OutOfSequence => return Response::OutOfSequence,
            Rejection::NotReady => return Response::NotReady(self.context.min_rnr_timer()),
            Rejection::InvalidRequest => (
                EventType::QP_INVALID_REQUEST,
                Syndrome::REMOTE_INVALID_REQUEST,
            ),
            Rejection::Access => (EventType::QP_ACCESS_ERROR, Syndrome::REMOTE_ACCESS),
        };
        self.fail(device, Some(event));
        Response::Nak(syndrome)
    }

    fn target(
        &self,
        device: &Device,
        message: &Message,
        pkey_index: u8,
    ) -> Result<Target, Rejection> {
        let own = self.requester();
        let mut target = Target {
            srqn: None,
            cqn: self.context.receive_cqn(),
            local: own,
            remote: own,
            pkey_index,
        };
        if message.service == Service::XRC {
            let srq = device
                .srqs
                .get(message.srqn)
                .filter(|srq| srq.xrcd == self.resources.xrcd);
            let srq = srq.ok_or(Rejection::InvalidRequest)?;
            let who = Requester {
                pd: srq.pd,
                privileged: false,
                ..own
            };
            target = Target {
                srqn: Some(message.srqn),
                cqn: srq.cqn,
                local: who,
                remote: who,
                pkey_index,
            };
        } else if self.context.has_srq() {
            let srqn = self.context.srqn();
            let missing = || {
                Fault::from(violation!(
                    ObjectState,
                    "QP {:#x} outlived SRQ {srqn:#x}",
                    self.number
                ))
            };
            target.local.pd = device.srqs.get(srqn).ok_or_else(missing)?.pd;
            target.srqn = Some(srqn);
        }
        Ok(target)
    }

    /// Carries a message out, and returns the data of its response.
    fn execute(
        &mut self,
        device: &mut Device,
        message: &Message,
        pkey_index: u8,
    ) -> Result<Payload, Rejection> {
        let mtu = mtu_bytes(self.context.mtu());
        if !self.is_datagram() && mtu != message.mtu && message.length() > mtu.min(message.mtu) {
            return Err(Rejection::InvalidRequest);
        }
        let target = self.target(device, message, pkey_index)?;
        match (self.operate(device, message, target), target.srqn) {
            (Err(Rejection::Queue(fault)), Some(srqn)) => {
                device.fail_srq(srqn, fault);
                Err(Rejection::SharedQueue)
            }
            (result, _) => result,
        }
    }

    fn operate(
        &mut self,
        device: &mut Device,
        message: &Message,
        target: Target,
    ) -> Result<Payload, Rejection> {
        match message.operation {
            Operation::Send(extra) => self.take_send(device, message, target, extra)?,
            Operation::Write(remote, extra) => {
                let buffer = self.reach(
                    device,
                    target,
                    Access::RemoteWrite,
                    remote,
                    message.length(),
                )?;
                let wqe = (extra != Extra::None)
                    .then(|| self.next_receive(device, target))
                    .transpose()?;
                message.payload.copy_to(&buffer, 0);
                if let Some(wqe) = wqe {
                    self.deliver(device, message, target, &wqe, Ok(message.length()))?;
                }
            }
            Operation::Read(remote, length) => {
                let buffer = self.reach(device, target, Access::RemoteRead, remote, length)?;
                return Ok(Payload::Memory(buffer));
            }
            Operation::Atomic(remote, _) if remote.address() % 8 != 0 || !device.caps.atomics() => {
                return Err(Rejection::InvalidRequest)
            }
            Operation::Atomic(remote, atomic) => {
                let buffer = self.reach(
                    device,
                    target,
                    Access::Atomic,
                    remote,
                    self.last_atomic.len(),
                )?;
                buffer.read(0, &mut self.last_atomic);
                let old = u64::from_le_bytes(self.last_atomic);
                // A compare that fails must not undo what a CPU stores meanwhile.
                if atomic.apply(old) != old {
                    buffer.write(0, &atomic.apply(old).to_le_bytes());
                }
                return Ok(Payload::Bytes(self.last_atomic.into()));
            }
        }
        Ok(Payload::default())
    }

    /// Finds the memory that a remote request names.
    fn reach(
        &self,
        device: &mut Device,
        target: Target,
        access: Access,
        remote: RemoteSegment,
        length: usize,
    ) -> Result<Buffer, Rejection> {
        let enabled = match access {
            Access::RemoteRead => self.context.remote_read(),
            Access::RemoteWrite => self.context.remote_write(),
            _ => self.context.remote_atomic(),
        };
        if !enabled {
            return Err(Rejection::InvalidRequest);
        }
        let mut buffer = Buffer::default();
        match device.memory.translate(
            target.remote,
            access,
            remote.key(),
            (remote.address(), length as u64),
            &mut buffer,
        ) {
            Ok(()) => Ok(buffer),
            Err(fault) => {
                device.note(fault);
                Err(Rejection::Access)
            }
        }
    }

    fn take_send(
        &mut self,
        device: &mut Device,
        message: &Message,
        target: Target,
        extra: Extra,
    ) -> Result<(), Rejection> {
        let wqe = self.next_receive(device, target)?;
        // A datagram always leaves room for a global header.
        let offset = if self.is_datagram() { Grh::SIZE } else { 0 };
        device.tracer.line(format_args!(
            "receive {} qpn={:#x}",
            self.context.service(),
            self.number
        ));
        let placed = Segments::new(&wqe.body, device)
            .scatter(device, target.local, offset + message.length())
            .and_then(|buffer| {
                if let Some(grh) = message.grh.filter(|_| self.is_datagram()) {
                    buffer.store(&grh);
                }
                message.payload.copy_to(&buffer, offset);
                if let Extra::Invalidate(key) = extra {
                    let invalidated = device.memory.invalidate(target.remote, key, true);
                    invalidated.map_err(|fault| device.blame(fault, Syndrome::LOCAL_ACCESS))?;
                }
                Ok(buffer.len())
            });
        self.deliver(device, message, target, &wqe, placed)
    }

    fn receive_queue<'a>(
        &'a mut self,
        srqs: &'a mut Table<Srq>,
        target: Target,
    ) -> Result<&'a mut Box<dyn WorkQueue>, Rejection> {
        let queue = match target.srqn {
            Some(srqn) => match srqs.get_mut(srqn) {
                Some(srq) if !srq.failed => Some(&mut srq.queue),
                _ => return Err(Rejection::SharedQueue),
            },
            None => self.resources.rq.as_mut(),
        };
        queue.ok_or(Rejection::NotReady)
    }

    fn next_receive(&mut self, device: &mut Device, target: Target) -> Result<Wqe, Rejection> {
        self.receive_queue(&mut device.srqs, target)?
            .peek(&device.memory)?
            .ok_or(Rejection::NotReady)
    }

    /// Completes a receive request, with the length that it took or with its error.
    fn deliver(
        &mut self,
        device: &mut Device,
        message: &Message,
        target: Target,
        wqe: &Wqe,
        result: Result<usize, Syndrome>,
    ) -> Result<(), Rejection> {
        let source_qpn = match message.service {
            Service::XRC => message.srqn,
            _ => message.source_qpn,
        };
        let path_bits = device
            .agent
            .port(self.port())
            .map_or(0, |port| port.path_bits(message.dlid));
        let ip = match self.offloads_checksums(device) {
            true => offload::inspect(&message.payload.to_vec()),
            false => IpReport::default(),
        };
        let queue = self.receive_queue(&mut device.srqs, target)?;
        let outcome = match result {
            Ok(length) => {
                queue.advance(&device.memory)?;
                Outcome::Received(Arrival {
                    is_write: matches!(message.operation, Operation::Write(..)),
                    extra: match message.operation {
                        Operation::Send(extra) | Operation::Write(_, extra) => extra,
                        _ => Extra::None,
                    },
                    length: length as u32,
                    source_qpn,
                    slid: message.slid,
                    service_level: message.service_level,
                    path_bits,
                    has_grh: message.grh.is_some(),
                    pkey_index: target.pkey_index,
                    solicited: message.solicited,
                    ip,
                })
            }
            Err(syndrome) => {
                let doorbells = queue.abandon(&device.memory)?;
                Outcome::Failed {
                    is_send: false,
                    syndrome,
                    doorbells,
                    srqn: target.srqn.unwrap_or(0),
                }
            }
        };
        let written = self.complete(device, target.cqn, wqe.id, outcome);
        if let Some(srqn) = target.srqn {
            device.check_srq_limit(srqn);
        }

        let syndrome = match result {
            Ok(_) if written => return Ok(()),
            Err(Syndrome::LOCAL_LENGTH) => Syndrome::REMOTE_INVALID_REQUEST,
            Err(Syndrome::LOCAL_ACCESS) => Syndrome::REMOTE_ACCESS,
            _ => Syndrome::REMOTE_OPERATION,
        };
        self.fail(device, None);
        Err(Rejection::Failed(syndrome))
    }
}

impl Device {
    /// The SRQ stays failed, and takes down each QP that next needs it.
    fn fail_srq(&mut self, srqn: u32, fault: Fault) {
        self.note(fault);
        if let Some(srq) = self.srqs.get_mut(srqn) {
            srq.failed = true;
            self.raise_for(EventType::SRQ_FATAL, srqn);
        }
    }

    fn check_srq_limit(&mut self, srqn: u32) {
        let Some(srq) = self.srqs.get_mut(srqn).filter(|srq| srq.limit > 0) else {
            return;
        };
        if srq
            .queue
            .posted(&self.memory)
            .is_ok_and(|posted| posted < srq.limit.into())
        {
            srq.limit = 0;
            self.raise_for(EventType::SRQ_LIMIT, srqn);
        }
    }
}
