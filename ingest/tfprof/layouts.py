"""The fields of TensorFlow's messages that are read."""

from ..protobuf.messages import message_classes

CLASSES = message_classes(
    {
        "Shape": "2 dim Dim[], 3 unknown_rank bool",
        "Dim": "1 size int",
        "Graph": "1 node Node[]",
        "Node": "1 name bytes, 2 op bytes, 3 input bytes[], 4 device bytes, 5 attr AttrEntry[]",
        "AttrEntry": "1 key bytes, 2 value Attr",
        "Attr": "1 list AttrList, 7 shape Shape",
        "AttrList": "7 shape Shape[]",
        #
        "RunMetadata": "1 step_stats StepStats",
        "StepStats": "1 devices DeviceStats[]",
        "DeviceStats": "1 device bytes, 2 nodes NodeStats[], 3 thread_names TextEntry[]",
        "NodeStats": """1 name bytes, 2 start int, 4 op_end int, 6 memory AllocatorUse[],
            7 outputs Output[], 8 label bytes, 10 thread int, 12 memory_stats MemoryStats""",
        "AllocatorUse": "1 name bytes, 2 total int, 3 peak int, 4 live int, 6 records Record[]",
        "Record": "1 micros int, 2 size int",
        "Output": "1 slot int, 3 tensor Tensor",
        "Tensor": "1 dtype int, 2 shape Shape, 4 allocation Allocation",
        "Allocation": "1 requested int, 2 allocated int",
        "MemoryStats": "1 temp int, 2 device_temp int, 3 persistent int, 4 device_persistent int",
        #
        "OpLog": "1 entries LogEntry[], 2 texts TextEntry[]",
        "LogEntry": "1 name bytes, 2 flops int, 3 types bytes[], 4 code Code",
        "TextEntry": "1 key int, 2 value bytes",
        "Code": "1 frames Frame[]",
        "Frame": "1 file bytes, 2 line int, 3 function bytes, 6 file_id int, 7 function_id int",
        #
        "Profile": "1 nodes ProfileEntry[], 4 texts TextEntry[]",
        "ProfileEntry": "1 key int, 2 value ProfileNode",
        "ProfileNode": """1 name bytes, 2 inputs NumberEntry[], 4 shape int[], 5 types bytes[],
            6 device bytes, 8 flops int, 9 op bytes, 10 code Code, 12 steps StepEntry[],
            14 source_outputs NumberEntry[], 15 output_shapes TupleEntry[]""",
        "NumberEntry": "1 key int, 2 value int",
        "TupleEntry": "1 key int, 2 value Tuple",
        "Tuple": "1 numbers int[]",
        "StepEntry": "1 key int, 2 value Step",
        "Step": """4 on_device TimesEntry[], 5 on_host TimesEntry[], 7 memory StepMemory[],
            11 records Record[]""",
        "TimesEntry": "1 key bytes, 2 value Times",
        "Times": "1 times Tuple[]",
        "StepMemory": "6 requested int, 7 peak int, 8 residual int, 9 output int",
    }
)
