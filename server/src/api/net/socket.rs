//! A connection's socket. It notes its traffic, answers for the connection's buffers, and sleeps through the arrival of a large body.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use tokio_util::io::poll_read_buf;

use super::Activity;
use crate::engine::set_receive_low_water;
use crate::scheduler::{Budget, Charge};

/// Waiting for less saves too little. Waiting for more would leave the reading until the sending is over.
const LEAST_AWAITED: usize = 32 << 10;
const MOST_AWAITED: usize = 192 << 10;
/// The longest that expected bytes are awaited. They may never come, as when a call is cancelled.
const PATIENCE: Duration = Duration::from_millis(3);

/// The layers above grow their buffers to fit what they are handed in a row, and keep them. So a connection reads
/// no more than this at a time, unless the budget has room for it to be wide.
const NARROW_READ: usize = 16 << 10;
const NARROW_BYTES: usize = 48 << 10;
const WIDE_BYTES: usize = 768 << 10;
/// Connections become wide only while less than this part of the budget is in use.
const WIDE_SHARE: usize = 16;

pub struct Socket {
    budget: &'static Budget,
    buffers: Charge,
    stream: TcpStream,
    activity: Activity,
    /// The most that the layers above may have read already of the bytes that they expect.
    buffered_above: usize,
    /// How many bytes must be waiting before the kernel reports the socket as readable.
    low_water: usize,
    patience: Option<Pin<Box<Sleep>>>,
    /// Read and not yet handed on. It has memory only while a large body arrives.
    ahead: BytesMut,
    /// Bytes handed on since the connection's task last gave way.
    unbroken: usize,
}

impl Socket {
    pub fn new(
        stream: TcpStream,
        activity: Activity,
        buffered_above: usize,
        budget: &'static Budget,
    ) -> Self {
        let mut buffers = budget.charge();
        buffers.set(NARROW_BYTES);
        Self {
            budget,
            buffers,
            stream,
            activity,
            buffered_above,
            low_water: 1,
            patience: None,
            ahead: BytesMut::new(),
            unbroken: 0,
        }
    }

    fn is_wide(&self) -> bool {
        self.buffers.bytes() == WIDE_BYTES
    }

    fn widen(&mut self) {
        if !self.is_wide() && self.budget.used() < self.budget.size() / WIDE_SHARE {
            self.buffers.grow_to(WIDE_BYTES).ok();
        }
    }

    /// HTTP/2 and TLS ask for one small frame at a time, which would take a system call for each.
    fn read_buffered(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.is_wide() && buffer.remaining() > NARROW_READ {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(NARROW_READ));
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut part))?;
            let read = part.filled().len();
            buffer.advance(read);
            return Poll::Ready(Ok(()));
        }
        if self.ahead.is_empty() {
            if !self.is_wide() || self.buffered_above == 0 || self.activity.expected() < LEAST_AWAITED {
                self.ahead = BytesMut::new();
                return Pin::new(&mut self.stream).poll_read(context, buffer);
            }
            self.ahead.reserve(MOST_AWAITED);
            ready!(poll_read_buf(Pin::new(&mut self.stream), context, &mut self.ahead))?;
        }
        let taken = self.ahead.len().min(buffer.remaining());
        buffer.put_slice(&self.ahead[..taken]);
        self.ahead.advance(taken);
        Poll::Ready(Ok(()))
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
        if self.unbroken >= NARROW_READ {
            self.widen();
        }
        // HTTP/2 would read a whole window into its buffers. Giving way lets the calls take their bytes or refuse them.
        if self.buffered_above > 0 && self.unbroken >= if self.is_wide() { MOST_AWAITED } else { NARROW_READ }
        {
            self.unbroken = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let read = self.read_buffered(context, buffer);
        if read.is_pending() {
            self.unbroken = 0;
            self.await_expected_bytes(context);
        } else {
            self.unbroken += buffer.filled().len() - before;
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
