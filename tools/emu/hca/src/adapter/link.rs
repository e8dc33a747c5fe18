// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The adapter's side of its links: the messages that it sends and receives.

use wire::{Message, Port, Response};

use super::lifecycle::Adapter;
use crate::firmware::Hca;
use crate::injection::{Effect, Occasion};
use crate::management;
use crate::transport::{requester, responder, Request};

impl Adapter {
    /// The port with this number, counted from 1.
    #[inline]
    pub fn port(&mut self, number: u8) -> Option<&mut Port> {
        self.hca.device.ports.agent.port_mut(number)
    }

    /// Whether the `cut-cable` fault keeps the link of `port` down.
    #[inline]
    pub fn is_cable_cut(&self, port: u8) -> bool {
        let injector = &self.hca.device.monitor.injector;
        injector.holds(Effect::CutCable(port))
    }

    /// Tells the driver of each port that has become active, or has ceased to be.
    #[inline]
    pub fn report_port_changes(&mut self) {
        management::report_port_changes(&mut self.hca.device);
    }

    /// Takes the oldest MAD that firmware wants to send, with its port.
    #[inline]
    pub fn next_firmware_mad(&mut self) -> Option<(u8, Message)> {
        self.hca.device.ports.responses.pop_front()
    }

    /// Takes the QPN of the next QP whose turn has come, to be passed to [`Self::start_request`].
    #[inline]
    pub fn next_due_qp(&mut self) -> Option<u32> {
        let device = &mut self.hca.device;
        device.queues.qp_timers.pop_due(device.clock.now)
    }

    /// Gives a QP its turn. If that yields a message, [`Self::finish_request`] must follow.
    #[inline]
    pub fn start_request(&mut self, qpn: u32) -> Option<(Request, Message)> {
        let Hca { qps, device, .. } = &mut self.hca;
        let qp = qps.get_mut(qpn).filter(|_| device.memory.bus.mastering)?;
        requester::take_turn(qp, device)
    }

    /// Gives a QP the response to its message.
    #[inline]
    pub fn finish_request(&mut self, request: Request, message: &Message, response: Response) {
        if let Some(qp) = self.hca.qps.get_mut(request.qpn) {
            requester::take_response(qp, &mut self.hca.device, request, message, response);
        }
    }

    /// Whether the `lose-message` fault strikes a message that the adapter is about to send.
    #[inline]
    pub fn loses(&mut self, message: &Message) -> bool {
        let injector = &mut self.hca.device.monitor.injector;
        !message.management && injector.strike(Occasion::Message).is_some()
    }

    /// Takes a message that came in by `port`, or that `looped` back without leaving it.
    #[inline]
    pub fn receive(&mut self, port: u8, message: &Message, looped: bool) -> Response {
        responder::receive(
            &mut self.hca.qps,
            &mut self.hca.device,
            port,
            message,
            looped,
        )
    }
}
