// The double of hiprtc. It builds HIP source for the host with g++, and crashes where the real one does.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "api.h"
#include "control.h"

using std::string;

struct _hiprtcProgram { string source, log, code; };

#define ENTER if (double_should_fail(__func__)) return HIPRTC_ERROR_INTERNAL_ERROR

[[noreturn]] static void crash(const char *why) {
    double_misuse("hiprtcCompileProgram", why);
    abort();
}

static bool knows(const string &architecture) {
    void *comgr = dlopen(DOUBLE_COMGR, RTLD_LAZY);  // By bare name, as the real one does.
    if (!comgr) crash("comgr is not loaded, nor on the loader's path");
    auto target = (const char *(*)(size_t))dlsym(comgr, "double_target");
    for (size_t index = 0; const char *name = target(index); index++)
        if (architecture == strstr(name, "--") + 2) return !strstr(name, "generic");
    return false;
}

// A line that exports each __global__ function, with its launch bound.
static string exports(const string &source) {
    string lines;
    for (size_t at = 0; (at = source.find("__global__", at)) != string::npos;) {
        string threads = "1024";
        size_t open = source.find('(', at);
        if (open == string::npos) break;
        if (source.find("__launch_bounds__", at) < open) {
            threads = std::to_string(atoi(&source[open + 1]));
            open = source.find('(', open + 1);
        }
        size_t start = source.find_last_of(" \n", open) + 1;
        lines += "\nDOUBLE_EXPORT(" + source.substr(start, open - start) + ", " + threads + ")";
        at = open;
    }
    return lines + "\n";
}

static string read_file(const string &path) {
    string content;
    if (FILE *file = fopen(path.c_str(), "rb")) {
        char piece[4096];
        while (size_t size = fread(piece, 1, sizeof piece, file)) content.append(piece, size);
        fclose(file);
    }
    return content;
}

// The host library for a source, or nothing and a log. It is the same for every version and architecture, so
// installs that are given one folder of kernels build it once.
static string built(const string &source, string &log) {
    string kept = DOUBLE_KERNELS "/" + std::to_string(std::hash<string>()(source)) + "-" + std::to_string(source.size());
    if (string library = read_file(kept); !library.empty()) return library;
    char folder[] = DOUBLE_KERNELS "/build-XXXXXX";
    if (!mkdtemp(folder)) crash("no room to build");
    string output = string(folder) + "/kernel.so", errors = string(folder) + "/log";
    // Like the real one, it finds no header, not even hip/hip_runtime.h.
    // The host's tools must not inherit the libraries that a test put in front of the system's.
    string command = "env -u LD_PRELOAD g++ -x c++ -std=c++17 -O1 -w -pipe -fPIC -shared -fvisibility=hidden -nostdinc "
        "-fno-exceptions -fno-strict-aliasing -ffp-contract=off -fno-math-errno -nostdlib -Wl,-z,defs,-Bsymbolic "
        "-include '" DOUBLE_SOURCES "/device.h' - -lm -lc -lgcc -o '" + output + "' 2>'" + errors + "'";
    FILE *compiler = popen(command.c_str(), "we");
    if (!compiler) crash("g++ cannot be started");
    fputs((source + exports(source)).c_str(), compiler);
    bool good = !pclose(compiler) && !rename(output.c_str(), kept.c_str());
    log = read_file(errors);
    for (const string &path : {output, errors, string(folder)}) remove(path.c_str());
    return good ? read_file(kept) : "";
}

extern "C" {
const char *hiprtcGetErrorString(hiprtcResult status) {
    return status == HIPRTC_ERROR_COMPILATION ? "HIPRTC_ERROR_COMPILATION" : "HIPRTC_ERROR_INTERNAL_ERROR";
}

hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *source, const char *, int, Strings, Strings) {
    ENTER;
    *program = new _hiprtcProgram{source};
    double_count(PROGRAMS, 1);
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) {
    ENTER;
    delete *program;
    double_count(PROGRAMS, -1);
    return HIPRTC_SUCCESS;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, Strings options) {
    ENTER;
    CodeObject head{};
    memcpy(head.magic, CODE_MAGIC, sizeof head.magic);
    for (int i = 0; i < count; i++) sscanf(options[i], "--offload-arch=%23[^:]", head.architecture);
    if (!knows(head.architecture)) crash("an unknown architecture");

    string library = built(program->source, program->log);
    if (library.empty()) return HIPRTC_ERROR_COMPILATION;
    head.size = library.size();
    program->code = string((char *)&head, sizeof head) + library;
    return HIPRTC_SUCCESS;
}

#define OUTPUT(name, field)                                                 \
    hiprtcResult hiprtcGet##name##Size(hiprtcProgram program, size_t *size) { \
        ENTER;                                                              \
        *size = program->field.size();                                      \
        return HIPRTC_SUCCESS;                                              \
    }                                                                       \
    hiprtcResult hiprtcGet##name(hiprtcProgram program, char *buffer) {     \
        ENTER;                                                              \
        if (program->field.empty()) return HIPRTC_ERROR_INVALID_PROGRAM;    \
        program->field.copy(buffer, string::npos);                          \
        return HIPRTC_SUCCESS;                                              \
    }
OUTPUT(ProgramLog, log)
OUTPUT(Code, code)
}
