<mujoco model="quadruped">
  <!-- An 8.5 kg quadruped with three joints a leg. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" armature="0.008" damping="0.2" frictionloss="0.1"/>
    <position kp="28" kv="0.6" forcerange="-18 18"/>
    <default class="roll"><joint axis="1 0 0" range="-0.8 0.8"/></default>
    <default class="pitch"><joint range="-1 2.6"/></default>
    <default class="knee"><joint range="-2.6 -0.5"/></default>
    <default class="thigh"><geom type="capsule" size="0.016" fromto="0 0 -0.04 0 0 -0.19" mass="0.5"/></default>
    <default class="shin"><geom type="capsule" size="0.01" fromto="0 0 0 0 0 -0.16" mass="0.13"/></default>
    <default class="foot"><geom type="sphere" size="0.02" pos="0 0 -0.19" mass="0.04"/></default>
  </default>
  <worldbody>
    <body name="trunk" pos="0 0 0.4">
      <freejoint/>
      <geom type="box" size="0.13 0.06 0.045" mass="4"/>
      <body name="front_left_hip" pos="0.17 0.05 0">
        <joint name="front_left_roll" class="roll"/>
        <geom type="sphere" size="0.035" mass="0.45"/>
        <body name="front_left_thigh" pos="0 0.06 0">
          <joint name="front_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_left_shin" pos="0 0 -0.19">
            <joint name="front_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="front_right_hip" pos="0.17 -0.05 0">
        <joint name="front_right_roll" class="roll"/>
        <geom type="sphere" size="0.035" mass="0.45"/>
        <body name="front_right_thigh" pos="0 -0.06 0">
          <joint name="front_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="front_right_shin" pos="0 0 -0.19">
            <joint name="front_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="back_left_hip" pos="-0.17 0.05 0">
        <joint name="back_left_roll" class="roll"/>
        <geom type="sphere" size="0.035" mass="0.45"/>
        <body name="back_left_thigh" pos="0 0.06 0">
          <joint name="back_left_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="back_left_shin" pos="0 0 -0.19">
            <joint name="back_left_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
      <body name="back_right_hip" pos="-0.17 -0.05 0">
        <joint name="back_right_roll" class="roll"/>
        <geom type="sphere" size="0.035" mass="0.45"/>
        <body name="back_right_thigh" pos="0 -0.06 0">
          <joint name="back_right_pitch" class="pitch"/>
          <geom class="thigh"/>
          <body name="back_right_shin" pos="0 0 -0.19">
            <joint name="back_right_knee" class="knee"/>
            <geom class="shin"/>
            <geom class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="front_left_roll"/>
    <position joint="front_left_pitch"/>
    <position joint="front_left_knee"/>
    <position joint="front_right_roll"/>
    <position joint="front_right_pitch"/>
    <position joint="front_right_knee"/>
    <position joint="back_left_roll"/>
    <position joint="back_left_pitch"/>
    <position joint="back_left_knee"/>
    <position joint="back_right_roll"/>
    <position joint="back_right_pitch"/>
    <position joint="back_right_knee"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0 0 0.285 1 0 0 0 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6 0 0.8 -1.6"/>
  </keyframe>
</mujoco>
