{# All that differs between the shaders of desktop OpenGL and of OpenGL ES. #}
{% if not es %}
#version {{ 430 if compute else 330 }} core
  {% if "double" in source and not compute %}
#extension GL_ARB_gpu_shader_fp64 : enable
  {% endif %}
{% else %}
  {% set has_buffers = "samplerBuffer" in source or "imageBuffer" in source %}
#version {{ 310 if compute or has_buffers or "sampler2DMS" in source else 300 }} es
  {% if has_buffers %}
#extension GL_EXT_texture_buffer : require
  {% endif %}
  {% if "precise " in source or "fma(" in source %}
#ifdef GL_EXT_gpu_shader5
#extension GL_EXT_gpu_shader5 : enable
#else
#define precise
#define fma(a, b, c) ((a) * (b) + (c))
#endif
  {% endif %}
{% endif %}
{% if "f16vec" in source %}
#if defined(GL_NV_gpu_shader5)
#extension GL_NV_gpu_shader5 : enable
#elif defined(GL_AMD_gpu_shader_half_float)
#extension GL_AMD_gpu_shader_half_float : enable
#else
#define f16vec2 vec2
#define unpackFloat2x16 unpackHalf2x16
#endif
{% endif %}
{% if es %}
  {# Mobile GPUs really use fewer bits for anything else. #}
  {% for type in ["float", "int"] + opaque_types %}
precision highp {{ type }};
  {% endfor %}
{% endif %}
