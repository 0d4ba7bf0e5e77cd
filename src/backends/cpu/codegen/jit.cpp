#include "backends/cpu/codegen/jit.h"

#include <llvm/AsmParser/Parser.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/JITTargetMachineBuilder.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Pass.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>

#include <set>

#include "backends/cpu/codegen/math.h"
#include "backends/cpu/machine/isa.h"
#include "ir/error.h"
#include "support/locks.h"

namespace tarry::cpu {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error) ir::fail(llvm::toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

const orc::JITTargetMachineBuilder& target() {
  static const auto* const builder = [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    auto* machine = new orc::JITTargetMachineBuilder(llvm::Triple(llvm::sys::getProcessTriple()));
    if (machine->getTargetTriple().isX86() && isa() != Isa::Avx512) {
      machine->setCPU(isa() == Isa::Avx2 ? "x86-64-v3" : "x86-64");
    } else {
      // LLVM gives a generic name to a CPU that it does not know, so pass the features too.
      machine->setCPU(llvm::sys::getHostCPUName().str());
      std::set<std::string> features;
      for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
        features.insert((feature.second ? "+" : "-") + feature.first().str());
      }
      machine->addFeatures({features.begin(), features.end()});
    }
    machine->setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
    machine->setCodeGenOptLevel(llvm::CodeGenOptLevel::Less);
    return machine;
  }();
  return *builder;
}

class ProcessSymbols : public orc::DefinitionGenerator {
  llvm::Error tryToGenerate(orc::LookupState&, orc::LookupKind, orc::JITDylib& library,
                            orc::JITDylibLookupFlags, const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      if (void* address = find_function((*name).str())) {
        found[name] = {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
      }
    }
    return found.empty() ? llvm::Error::success()
                         : library.define(orc::absoluteSymbols(std::move(found)));
  }
};

struct Linker {
  Linker() { process.addGenerator(std::make_unique<ProcessSymbols>()); }

  orc::ExecutionSession session{checked(orc::SelfExecutorProcessControl::Create())};
  orc::ObjectLinkingLayer layer{session};
  orc::JITDylib& process = session.createBareJITDylib("process");
  int64_t libraries = 0;
};

}  // namespace

const std::string& jit_target() {
  static const auto* const name = new std::string(
      "tarry " TARRY_VERSION " llvm " LLVM_VERSION_STRING " " + target().getTargetTriple().str() +
      " " + target().getCPU() + " " + target().getFeatures().getString());
  return *name;
}

// Target machines are pooled: each serves one thread, and costs a small kernel's compile to create.
std::shared_ptr<llvm::TargetMachine> borrow_machine() {
  static auto* const idle = new std::vector<llvm::TargetMachine*>();
  const std::lock_guard lock(mutex_of(Rank::TargetMachines));
  if (idle->empty())
    idle->push_back(
        checked(orc::JITTargetMachineBuilder(target()).createTargetMachine()).release());
  llvm::TargetMachine* const machine = idle->back();
  idle->pop_back();
  return {machine, [](llvm::TargetMachine* returned) {
            const std::lock_guard lock(mutex_of(Rank::TargetMachines));
            idle->push_back(returned);
          }};
}

std::string compile(const std::string& source, Output output) {
  const auto machine = borrow_machine();
  llvm::LLVMContext context;
  llvm::SMDiagnostic diagnostic;
  const auto module = llvm::parseAssemblyString(source, diagnostic, context);
  if (!module) ir::fail(diagnostic.getMessage().str() + ": " + diagnostic.getLineContents().str());
  std::string faults;
  llvm::raw_string_ostream stream(faults);
  if (llvm::verifyModule(*module, &stream)) ir::fail(faults);
  module->setDataLayout(machine->createDataLayout());
  module->setTargetTriple(machine->getTargetTriple());
  module->getFunction("kernel")->addFnAttr("prefer-vector-width",
                                           std::to_string(32 * vector_lanes()));
  llvm::legacy::PassManager passes;
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  passes.run(*module);
  if (output == Output::Object)
    return checked(orc::SimpleCompiler(*machine)(*module))->getBuffer().str();
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream sink(text);
  llvm::legacy::PassManager printer;
  if (machine->addPassesToEmitFile(printer, sink, nullptr, llvm::CodeGenFileType::AssemblyFile)) {
    ir::fail("LLVM cannot print this target's assembly");
  }
  printer.run(*module);
  return std::string(text);
}

void load_object(const std::string& object, Kernel& kernel) {
  static auto* const linker = new Linker();
  orc::ExecutionSession& session = linker->session;
  orc::JITDylib& library = session.createBareJITDylib(std::to_string(linker->libraries++));
  kernel.code = std::shared_ptr<void>(&library, [&session](orc::JITDylib* unused) {
    llvm::consumeError(session.removeJITDylib(*unused));
  });
  library.addToLinkOrder(linker->process);
  check(linker->layer.add(library, llvm::MemoryBuffer::getMemBufferCopy(object)));
  kernel.function = checked(session.lookup({&library}, "kernel")).toPtr<KernelFunction>();
}

}  // namespace tarry::cpu
