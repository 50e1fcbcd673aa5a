//! A connection's socket. It notes its traffic, and sleeps through the arrival of a large body.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::Activity;
use crate::engine::set_receive_low_water;

/// Waiting for less than this saves too little. The most stays well inside HTTP/2's windows.
const LEAST_AWAITED: usize = 32 << 10;
const MOST_AWAITED: usize = 1 << 20;
/// The longest that expected bytes are awaited. They may never come, as when a call is cancelled.
const PATIENCE: Duration = Duration::from_millis(3);

pub struct Socket {
    stream: TcpStream,
    activity: Activity,
    /// The most that the layers above may have read already of the bytes that they expect.
    buffered_above: usize,
    /// How many bytes must be waiting before the kernel reports the socket as readable.
    low_water: usize,
    patience: Option<Pin<Box<Sleep>>>,
}

impl Socket {
    pub fn new(stream: TcpStream, activity: Activity, buffered_above: usize) -> Self {
        Self { stream, activity, buffered_above, low_water: 1, patience: None }
    }

    /// Waking for each packet of a tensor costs several times more than reading the tensor does.
    fn await_expected_bytes(&mut self, context: &mut Context<'_>) {
        let awaited = self.activity.expected().saturating_sub(self.buffered_above).min(MOST_AWAITED);
        let waiting = awaited >= LEAST_AWAITED
            && self
                .patience
                .get_or_insert_with(|| Box::pin(sleep(PATIENCE)))
                .as_mut()
                .poll(context)
                .is_pending();
        if !waiting && self.patience.take().is_some() {
            self.activity.expect(0);
        }
        let low_water = if waiting { awaited } else { 1 };
        if std::mem::replace(&mut self.low_water, low_water) != low_water {
            set_receive_low_water(self.stream.as_fd(), low_water);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if read.is_pending() {
            self.await_expected_bytes(context);
        } else {
            self.activity.received(buffer.filled().len() - before);
            self.patience = None;
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, data).map_ok(|bytes| self.activity.sent(bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // A plain send skips the file layer that a vectored write goes through.
        if let [only] = data {
            return self.poll_write(context, only);
        }
        Pin::new(&mut self.stream)
            .poll_write_vectored(context, data)
            .map_ok(|bytes| self.activity.sent(bytes))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
