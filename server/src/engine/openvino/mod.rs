//! OpenVINO on the CPU: its core, and the compiling of an ONNX file at a chosen precision.

mod api;
mod limits;
mod run;
mod value;

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use baton_rollout::{Failure, Precision, Reason};
use openvino_sys as sys;
use parking_lot::Mutex;

use self::api::{Error, Owned, check, take_string};
use super::Session;
use super::library::Library;
use super::messages::{is_out_of_memory, without_folder};
use crate::graph::{Graph, Parsed};

const LIBRARY: Library = Library {
    title: "OpenVINO",
    variable: "OPENVINO_DYLIB_PATH",
    stem: "libopenvino_c",
    requirements: include_str!("../openvino-requirements.txt"),
    folder: "openvino/libs",
};

const DEVICE: &CStr = c"CPU";
const PRECISION: &CStr = c"INFERENCE_PRECISION_HINT";

type Compiled = Owned<sys::ov_compiled_model_t>;

#[derive(Clone, Copy)]
pub struct Settings {
    pub precision: Precision,
    pub threads: usize,
    /// How many runs proceed at once. They divide the threads, and share the weights.
    pub streams: usize,
}

pub struct Core {
    core: Owned<sys::ov_core_t>,
    has_bf16: bool,
}

/// The process's one core. After a failure, such as a broken download, the next call tries again.
pub fn core() -> Result<&'static Core, Failure> {
    static CORE: Mutex<Option<&'static Core>> = Mutex::new(None);
    let mut core = CORE.lock();
    if let Some(core) = *core {
        return Ok(core);
    }
    let started = start(&LIBRARY.locate()?).map_err(|error| {
        Failure::new(Reason::RuntimeUnavailable, format!("cannot start OpenVINO: {error}"))
    })?;
    Ok(core.insert(Box::leak(Box::new(started))))
}

fn start(library: &Path) -> Result<Core, Error> {
    sys::library::load_from(library).map_err(Error)?;
    // SAFETY: the library is loaded, and each call gets live arguments and gives what is taken from it.
    unsafe {
        sys::ov_util_set_log_callback(Some(log));
        let core = Owned::create(sys::ov_core_free, |out| sys::ov_core_create(out))?;
        let (key, mut value) = (c"OPTIMIZATION_CAPABILITIES", ptr::null_mut());
        check(sys::ov_core_get_property(core.ptr(), DEVICE.as_ptr(), key.as_ptr(), &mut value))?;
        let has_bf16 = take_string(value).split_whitespace().any(|capability| capability == "BF16");
        Ok(Core { core, has_bf16 })
    }
}

/// OpenVINO would write to standard output otherwise.
unsafe extern "C" fn log(message: *const c_char) {
    // SAFETY: the message lives for the call.
    tracing::debug!("{}", unsafe { CStr::from_ptr(message) }.to_string_lossy());
}

pub fn open(
    path: &Path,
    parsed: Parsed,
    graph: &mut Graph,
    settings: Settings,
) -> Result<Box<dyn Session>, Failure> {
    let core = core()?;
    // Asked for BF16 here, OpenVINO would run at FP32 and say nothing.
    if settings.precision == Precision::Bf16 && !core.has_bf16 {
        let message = "this processor has no BF16 instructions; use precision: FP32, \
                       or a machine with AVX512-BF16 or AMX";
        return Err(Failure::new(Reason::RuntimeUnavailable, message));
    }
    let load = || {
        let integers = limits::check_graph(&parsed, graph)?;
        drop(parsed);
        run::Requests::new(compile(core, path, settings)?, graph, integers)
    };
    Ok(Box::new(load().map_err(|error| load_failure(&error, path))?))
}

fn compile(core: &Core, path: &Path, settings: Settings) -> Result<Compiled, Error> {
    // ACCURACY also turns off its quantising of activations and caches.
    let (precision, mode) = match settings.precision {
        Precision::Fp32 => (c"f32", c"ACCURACY"),
        Precision::Bf16 => (c"bf16", c"PERFORMANCE"),
    };
    let (threads, streams) =
        (c_string(settings.threads.to_string())?, c_string(settings.streams.to_string())?);
    let properties = [
        (PRECISION, precision),
        (c"EXECUTION_MODE_HINT", mode),
        (c"INFERENCE_NUM_THREADS", &threads),
        (c"NUM_STREAMS", &streams),
        // Every server on a node would pin to the same first cores.
        (c"ENABLE_CPU_PINNING", c"NO"),
        // It keeps kernels for each input shape that it meets. At its own bound MiniLM fills over 700 MiB.
        (c"CPU_RUNTIME_CACHE_CAPACITY", c"300"),
    ]
    .map(|(key, value)| sys::ov_property_t { key: key.as_ptr(), value: value.as_ptr().cast() });
    let path = c_string(path.as_os_str().as_bytes())?;
    // SAFETY: the strings outlive the calls, and each call gives what is taken from it.
    unsafe {
        let compiled = Owned::create(sys::ov_compiled_model_free, |out| {
            let (core, device) = (core.core.ptr(), DEVICE.as_ptr());
            let (count, properties) = (properties.len(), properties.as_ptr());
            sys::ov_core_compile_model_from_file_props(core, path.as_ptr(), device, count, properties, out)
        })?;
        let mut value = ptr::null_mut();
        check(sys::ov_compiled_model_get_property(compiled.ptr(), PRECISION.as_ptr(), &mut value))?;
        match take_string(value) {
            chosen if chosen.as_bytes() == precision.to_bytes() => Ok(compiled),
            chosen => {
                Err(Error(format!("it would compute in {chosen}, not {}", precision.to_string_lossy())))
            }
        }
    }
}

fn c_string(text: impl Into<Vec<u8>>) -> Result<CString, Error> {
    CString::new(text).map_err(|_| Error("a name holds a NUL".into()))
}

/// The file has been read as ONNX already, so a refusal is put down to the engine.
fn load_failure(error: &Error, path: &Path) -> Failure {
    let message = without_folder(&error.0, path);
    let reason =
        if is_out_of_memory(&message) { Reason::InsufficientMemory } else { Reason::UnsupportedModel };
    Failure::new(reason, format!("OpenVINO cannot run the model: {message}"))
}
