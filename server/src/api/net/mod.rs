//! Accepting connections and spreading them over the threads that serve them.

mod activity;
mod connection;
mod socket;
mod tls;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

pub use activity::{Activity, Busy};
pub use tls::{Tls, TlsError};

use super::Api;
use super::grpc::GrpcRoutes;
use super::http::HttpRoutes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Grpc,
}

/// Serves inference connections. Each stays on one thread, so a short request never crosses to another.
pub struct Connections {
    api: &'static Api,
    http: HttpRoutes,
    grpc: GrpcRoutes,
    tls: Option<Arc<Tls>>,
    threads: Vec<Thread>,
    slots: Semaphore,
    open: TaskTracker,
}

struct Thread {
    runtime: Handle,
    connections: AtomicUsize,
}

impl Connections {
    /// Starts the threads.
    pub fn start(
        api: &'static Api,
        tls: Option<Arc<Tls>>,
        max_connections: usize,
    ) -> io::Result<&'static Self> {
        let start_thread = |_| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let thread = Thread { runtime: runtime.handle().clone(), connections: 0.into() };
            std::thread::Builder::new()
                .name("connections".into())
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
            Ok(thread)
        };
        Ok(Box::leak(Box::new(Self {
            api,
            http: HttpRoutes::new(api),
            grpc: GrpcRoutes::new(api),
            tls,
            threads: (0..api.scheduler().threads()).map(start_thread).collect::<io::Result<_>>()?,
            slots: Semaphore::new(max_connections),
            open: TaskTracker::new(),
        })))
    }

    /// Accepts until the server is stopping.
    pub async fn listen(&'static self, listener: TcpListener, protocol: Protocol) {
        let next = async || (self.slots.acquire().await, accept(&listener).await.into_std());
        while let Some((slot, socket)) = self.api.stopping.run_until_cancelled(next()).await {
            let thread = self.threads.iter().min_by_key(|thread| thread.connections.load(Relaxed));
            let (Some(thread), Ok(socket)) = (thread, socket) else { continue };
            thread.connections.fetch_add(1, Relaxed);
            let serve = async move {
                if let Err(error) = connection::serve(self, socket, protocol).await {
                    tracing::debug!(%error, "a connection failed");
                }
                thread.connections.fetch_sub(1, Relaxed);
                drop(slot);
            };
            self.open.spawn_on(serve, &thread.runtime);
        }
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// Waits until every connection has closed.
    pub async fn closed(&self) {
        self.open.close();
        self.open.wait().await;
    }
}

/// The next connection. Errors, such as running out of descriptors, pass with time.
pub(super) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                socket.set_nodelay(true).ok();
                return socket;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}
