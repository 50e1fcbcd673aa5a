//! The server's three ports.

use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use crate::repository::state_file;

const BACKLOG: i32 = 4096;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Addresses")]
pub struct ListenOptions {
    /// The address to listen on; 0.0.0.0 or :: opens the server to the network
    #[arg(long, env = "BATON_HOST", value_name = "ADDRESS", default_value = "127.0.0.1")]
    host: String,
    /// The port for HTTP; 0 picks a free one
    #[arg(long, env = "BATON_HTTP_PORT", value_name = "PORT", default_value_t = 8000)]
    http_port: u16,
    /// The port for gRPC
    #[arg(long, env = "BATON_GRPC_PORT", value_name = "PORT", default_value_t = 8001)]
    grpc_port: u16,
    /// The port for probes, metrics and the report
    #[arg(long, env = "BATON_ADMIN_PORT", value_name = "PORT", default_value_t = 8002)]
    admin_port: u16,
    /// Write the three addresses to this file as JSON once the server listens
    #[arg(long, env = "BATON_ADDRESS_FILE", value_name = "FILE")]
    address_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {host} port {port}: {source}. Change --host or {flag}")]
    Bind { host: String, port: u16, flag: &'static str, source: io::Error },
    #[error("cannot write --address-file: {0}")]
    AddressFile(io::Error),
}

/// HTTP, gRPC and admin, in that order.
pub struct Listeners([(TcpListener, SocketAddr); 3]);

impl Listeners {
    pub fn bind(options: &ListenOptions) -> Result<Self, ListenError> {
        let host = &options.host;
        let bind = |port, flag| {
            bind(host, port).map_err(|source| ListenError::Bind { host: host.clone(), port, flag, source })
        };
        Ok(Self([
            bind(options.http_port, "--http-port")?,
            bind(options.grpc_port, "--grpc-port")?,
            bind(options.admin_port, "--admin-port")?,
        ]))
    }

    pub fn addresses(&self) -> [SocketAddr; 3] {
        self.0.each_ref().map(|listener| listener.1)
    }

    /// Says where the server listens, and hands the sockets to the current runtime.
    pub fn announce(
        self,
        options: &ListenOptions,
    ) -> Result<[tokio::net::TcpListener; 3], super::ServeError> {
        let [http, grpc, admin] = self.addresses();
        tracing::info!(%http, %grpc, %admin, "listening");
        if let Some(path) = &options.address_file {
            let addresses = serde_json::json!({ "http": http, "grpc": grpc, "admin": admin });
            state_file::write(path, &addresses).map_err(ListenError::AddressFile)?;
        }
        let [http, grpc, admin] = self.0.map(|listener| tokio::net::TcpListener::from_std(listener.0));
        Ok([http?, grpc?, admin?])
    }
}

fn bind(host: &str, port: u16) -> io::Result<(TcpListener, SocketAddr)> {
    let address = (host, port).to_socket_addrs()?.min().ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    let listener = TcpListener::from(socket);
    let address = listener.local_addr()?;
    Ok((listener, address))
}

/// Raises the limit on open files as far as allowed, and gives the share of it that callers may take. The rest
/// keeps probes and storage working when they take it all. Their buffers may take only so much of `memory` too.
pub fn connection_limit(memory: u64) -> usize {
    const MEMORY_FOR_EACH: u64 = 128 << 10;
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 16) as usize;
    (files - files / 4).min((memory / MEMORY_FOR_EACH).max(64) as usize)
}
